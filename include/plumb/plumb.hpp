// The C interface for C++17 and later: errors become plumb::Error. It needs neither nvcc nor CUDA's headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "plumb/core/error.hpp"
#include "plumb/plumb.h"

namespace plumb {
namespace detail {

inline void throw_if_failed(plumb_status status) {
  if (status != PLUMB_OK) throw Error(status, plumb_last_error());
}

}  // namespace detail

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

/// Describes the scales of a quantised operand, which the caller owns.
struct Scales : plumb_scaling {
  /// `blocks` is [blocks of rows, blocks of K], for A and B alike.
  static Scales of(plumb_format format, const plumb_matrix& blocks, plumb_scale_layout layout = PLUMB_SCALES_STRIDED) {
    return {{format, layout, blocks, {}}};
  }

  /// For FP4: one global scale, or a contiguous one for each of `count` matrices.
  [[nodiscard]] Scales with_global(const float* global, std::int64_t count = 1) const {
    return {{format, layout, scales, MatrixRef::row_major(global, PLUMB_F32, 1, 1).batched(count, 1)}};
  }
};

/// Converts between values and codes, both [batch, rows, K]. Set the inherited fields for anything more.
struct Quantization : plumb_quantize_args {
  Quantization(const plumb_matrix& plain, const plumb_matrix& coded, const plumb_scaling& scales, int on_device)
      : plumb_quantize_args{sizeof(plumb_quantize_args), plain, coded, scales, nullptr, on_device, 0, 0, 0, {}} {}

  [[nodiscard]] std::size_t workspace_size() const {
    std::size_t bytes = 0;
    detail::throw_if_failed(plumb_quantize_workspace_size(this, &bytes));
    return bytes;
  }

  /// Writes codes and scales. It needs all of workspace_size(). `stream` is a cudaStream_t.
  void quantize(void* workspace = nullptr, std::size_t workspace_bytes = 0, void* stream = nullptr) const {
    detail::throw_if_failed(plumb_quantize(this, workspace, workspace_bytes, stream));
  }

  /// Writes values.
  void dequantize(void* stream = nullptr) const { detail::throw_if_failed(plumb_dequantize(this, stream)); }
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
    detail::throw_if_failed(plumb_matmul_workspace_size(this, &bytes));
    return bytes;
  }

  [[nodiscard]] plumb_plan_info explain(std::size_t workspace_bytes) const {
    plumb_plan_info info{};
    info.size = sizeof info;
    detail::throw_if_failed(plumb_matmul_explain(this, workspace_bytes, &info));
    return info;
  }

  /// `stream` is a cudaStream_t.
  void run(void* workspace = nullptr, std::size_t workspace_bytes = 0, void* stream = nullptr) const {
    detail::throw_if_failed(plumb_matmul(this, workspace, workspace_bytes, stream));
  }
};

/// Describes offsets, counts or a list that the caller owns.
struct Groups : plumb_groups {
  /// `split` is PLUMB_SPLIT_M, PLUMB_SPLIT_N or PLUMB_SPLIT_K. `Index` is a 32- or 64-bit integer.
  template <typename Index>
  static Groups offsets(plumb_grouping split, const Index* ends, std::int64_t count) {
    static_assert(std::is_integral_v<Index> && sizeof(Index) >= 4, "offsets and counts are 32- or 64-bit integers");
    return {{sizeof(plumb_groups), split, sizeof(Index), count, ends, nullptr, nullptr}};
  }
  template <typename Index>
  static Groups masked(const Index* rows, std::int64_t count) {
    return offsets(PLUMB_MASKED, rows, count);
  }
  static Groups list(const plumb_group* entries, std::int64_t count, const plumb_group_scales* fp8 = nullptr) {
    return {{sizeof(plumb_groups), PLUMB_LIST, 0, count, entries, nullptr, fp8}};
  }
  static Groups host_list(const plumb_group* entries, std::int64_t count, const plumb_group_scales* fp8 = nullptr) {
    return {{sizeof(plumb_groups), PLUMB_HOST_LIST, 0, count, entries, nullptr, fp8}};
  }
};

/// One product for each group. Set the inherited fields for anything more.
struct GroupedMatmul : plumb_matmul_args {
  GroupedMatmul(const plumb_matrix& left, const plumb_matrix& right, const plumb_matrix& output,
                const plumb_groups& division, int on_device)
      : plumb_matmul_args(Matmul(left, right, output, on_device)), groups(division) {}

  /// For a list, whose entries hold everything but the types.
  GroupedMatmul(plumb_dtype input, plumb_dtype output, const plumb_groups& list, int on_device)
      : GroupedMatmul(typed(input), typed(input), typed(output), list, on_device) {}

  [[nodiscard]] std::size_t workspace_size() const {
    std::size_t bytes = 0;
    detail::throw_if_failed(plumb_grouped_mm_workspace_size(this, &groups, &bytes));
    return bytes;
  }

  [[nodiscard]] plumb_plan_info explain() const {
    plumb_plan_info info{};
    info.size = sizeof info;
    detail::throw_if_failed(plumb_grouped_mm_explain(this, &groups, &info));
    return info;
  }

  /// A GPU needs all of workspace_size(). `stream` is a cudaStream_t.
  void run(void* workspace = nullptr, std::size_t workspace_bytes = 0, void* stream = nullptr) const {
    detail::throw_if_failed(plumb_grouped_mm(this, &groups, workspace, workspace_bytes, stream));
  }

  plumb_groups groups;

 private:
  static plumb_matrix typed(plumb_dtype dtype) { return MatrixRef::row_major(nullptr, dtype, 0, 0); }
};

}  // namespace plumb
