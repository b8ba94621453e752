// How the command divides a product into groups, and calls it.
#pragma once

#include <span>
#include <vector>

#include "gemm/request.hpp"
#include "plumb/plumb.hpp"

namespace plumb::cli {

struct Division {
  /// Refuses sizes that do not fit the request's extents.
  explicit Division(const GemmRequest& request);

  [[nodiscard]] bool is_dense() const { return grouping == kDense; }
  /// The number of groups that split K, or -1.
  [[nodiscard]] std::int64_t k_groups() const { return grouping == PLUMB_SPLIT_K ? std::ssize(sizes) : -1; }

  /// The dense products that make up `whole`: one for each group, then any tail, which gets `beta * C`.
  [[nodiscard]] std::vector<Matmul> parts(const Matmul& whole) const;

  int grouping;
  std::vector<std::int64_t> sizes;
  std::int64_t a_batch, b_batch, d_batch;
};

/// A dense or grouped call on one set of operands.
class Call {
 public:
  Call(const Matmul& whole, const Division& division);

  /// The offsets, counts or list, if they must lie in the operands' memory.
  [[nodiscard]] std::vector<std::byte> description() const;
  void use_copy_of_description(const void* copy) { copy_ = static_cast<const std::byte*>(copy); }

  [[nodiscard]] std::size_t workspace_size() const;
  [[nodiscard]] plumb_plan_info explain(std::size_t workspace_bytes) const;
  void run(void* workspace = nullptr, std::size_t workspace_bytes = 0, void* stream = nullptr) const;

 private:
  [[nodiscard]] GroupedMatmul grouped() const;

  Matmul whole_;
  int grouping_;
  std::vector<std::int64_t> indices_;
  std::vector<plumb_group> entries_;
  std::vector<plumb_group_scales> entry_scales_;
  const std::byte* copy_ = nullptr;
};

}  // namespace plumb::cli
