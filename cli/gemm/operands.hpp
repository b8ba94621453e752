#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gemm/groups.hpp"
#include "gemm/request.hpp"
#include "plumb/plumb.hpp"

namespace plumb::cli {

/// A request's product on the CPU: inputs of roughly standard normal values, and an output full of NaN.
class Operands {
 public:
  struct Buffer {
    plumb_matrix plumb_matmul_args::* matrix;
    std::size_t offset;  // Of the first element within `bytes`.
    std::vector<std::byte> bytes;
  };

  /// Refuses a bad request before it allocates anything.
  explicit Operands(const GemmRequest& request);
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;

  [[nodiscard]] const Matmul& product() const { return product_; }
  [[nodiscard]] const Division& division() const { return division_; }
  [[nodiscard]] const std::vector<Buffer>& buffers() const { return buffers_; }
  [[nodiscard]] Buffer& output() { return buffers_.front(); }

 private:
  Buffer& allocate(plumb_matrix plumb_matmul_args::* matrix, std::int64_t offset);

  Division division_;
  Matmul product_;
  std::vector<Buffer> buffers_;
};

}  // namespace plumb::cli
