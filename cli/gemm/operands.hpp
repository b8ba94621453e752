#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "gemm/groups.hpp"
#include "gemm/request.hpp"
#include "plumb/plumb.hpp"

namespace plumb::cli {

enum class Part : std::uint8_t { d, a, b, c, bias, a_scales, b_scales, a_global, b_global };
plumb_matrix& matrix_of(plumb_matmul_args& product, Part part);

/// A request's product on the CPU: inputs of roughly standard normal values, and an output full of NaN.
class Operands {
 public:
  struct Buffer {
    Part part;
    std::size_t offset;  // Of the first element within `bytes`.
    std::vector<std::byte> bytes;
  };

  /// Refuses a bad request before it allocates anything.
  explicit Operands(const GemmRequest& request);
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;

  [[nodiscard]] const Matmul& product() const { return product_; }
  /// The same, with FP32 values in place of any codes and scales.
  [[nodiscard]] Matmul reference() const;
  [[nodiscard]] const Division& division() const { return division_; }
  [[nodiscard]] const std::vector<Buffer>& buffers() const { return buffers_; }
  [[nodiscard]] Buffer& output() { return buffers_.front(); }

 private:
  Buffer& allocate(Part part, std::int64_t offset);
  void add_input(Part part, std::int64_t offset, std::mt19937_64& random);
  /// For A or B of a quantised product.
  void add_factor(Part part, std::int64_t offset, std::mt19937_64& random);

  Division division_;
  Matmul product_;
  std::vector<Buffer> buffers_;
  std::array<std::vector<std::byte>, 2> values_;  // Of A and B, as FP32 [batch, rows, K], if either is quantised.
};

}  // namespace plumb::cli
