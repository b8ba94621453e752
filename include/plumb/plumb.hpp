// The C interface for C++17 and later: errors become plumb::Error. It needs neither nvcc nor CUDA's headers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plumb/core/error.hpp"
#include "plumb/plumb.h"

namespace plumb {

/// Describes memory that the caller owns. Extents and strides count elements.
struct MatrixRef : plumb_matrix {
  static MatrixRef row_major(const void* data, plumb_dtype dtype, std::int64_t rows, std::int64_t cols) {
    return strided(data, dtype, rows, cols, cols, 1);
  }
  static MatrixRef col_major(const void* data, plumb_dtype dtype, std::int64_t rows, std::int64_t cols) {
    return strided(data, dtype, rows, cols, 1, rows);
  }
  static MatrixRef strided(const void* data, plumb_dtype dtype, std::int64_t rows, std::int64_t cols,
                           std::int64_t row_stride, std::int64_t col_stride) {
    return {{data, dtype, 1, rows, cols, 0, row_stride, col_stride}};
  }

  [[nodiscard]] MatrixRef transposed() const {
    return {{data, dtype, batch, cols, rows, batch_stride, col_stride, row_stride}};
  }
  /// `count` such matrices, `stride` apart.
  [[nodiscard]] MatrixRef batched(std::int64_t count, std::int64_t stride) const {
    return {{data, dtype, count, rows, cols, stride, row_stride, col_stride}};
  }
};

/// d = a b on `device`, which is a CUDA device's number or PLUMB_HOST. Set the inherited fields for anything more.
struct Matmul : plumb_matmul_args {
  Matmul(const plumb_matrix& left, const plumb_matrix& right, const plumb_matrix& output, int on_device)
      : plumb_matmul_args(plumb_matmul_defaults()) {
    a = left;
    b = right;
    d = output;
    device = on_device;
  }

  [[nodiscard]] std::size_t workspace_size() const {
    std::size_t bytes = 0;
    check(plumb_matmul_workspace_size(this, &bytes));
    return bytes;
  }

  [[nodiscard]] plumb_plan_info explain(std::size_t workspace_bytes) const {
    plumb_plan_info info{};
    info.size = sizeof info;
    check(plumb_matmul_explain(this, workspace_bytes, &info));
    return info;
  }

  /// `stream` is a cudaStream_t.
  void run(void* workspace = nullptr, std::size_t workspace_bytes = 0, void* stream = nullptr) const {
    check(plumb_matmul(this, workspace, workspace_bytes, stream));
  }

 private:
  static void check(plumb_status status) {
    if (status != PLUMB_OK) throw Error(status, plumb_last_error());
  }
};

}  // namespace plumb
