// A product of torch tensors that needs no broadcasting, and so none of the general path's allocations.
#pragma once

#include "call.hpp"

namespace plumb::detail::python {

/// All dimensions but the last as rows, if their strides allow it.
inline std::optional<plumb_matrix> as_rows(const DLTensor& x, bool turned) {
  if (x.ndim == 0) return {};
  plumb_matrix matrix{static_cast<std::byte*>(x.data) + x.byte_offset, dtype_of(x.dtype), 1, 1};
  matrix.cols = x.shape[x.ndim - 1];
  matrix.col_stride = x.strides[x.ndim - 1];
  for (int axis = x.ndim - 2; axis >= 0; matrix.rows *= x.shape[axis--]) {
    if (matrix.rows == 1) matrix.row_stride = x.strides[axis];
    if (x.shape[axis] != 1 && x.strides[axis] != matrix.rows * matrix.row_stride) return {};
  }
  if (turned) {
    std::swap(matrix.rows, matrix.cols);
    std::swap(matrix.row_stride, matrix.col_stride);
  }
  return matrix;
}

/// A product whose first value is its result. Where a method returns false, nothing is launched, and the general path
/// must run the product or explain its fault.
class PlainProduct {
 public:
  explicit PlainProduct(ffi::PackedArgs call)
      : call_(call),
        device_(call[1].cast<DLTensor*>()->device),
        args_(read_options(call, device_.device_type == kDLCPU ? PLUMB_HOST : device_.device_id)) {}

  plumb_matmul_args& args() { return args_; }

  /// `index` counts the values after the stream.
  bool describe(plumb_matrix& matrix, int index, bool turned = false) const {
    const DLTensor& x = *call_[1 + index].cast<DLTensor*>();
    const std::optional<plumb_matrix> rows = as_rows(x, turned);
    if (rows) matrix = *rows;
    const auto [kind, number] = x.device;
    return rows && (kind == kDLCUDA || kind == kDLCPU) && kind == device_.device_type && number == device_.device_id;
  }

  [[nodiscard]] bool run(const plumb_matrix* pre_activation = nullptr) const {
    std::size_t wanted = 0;
    if (query_workspace(args_, wanted) != PLUMB_OK) return false;
    const auto launch = [&](void* workspace, std::size_t bytes, void* stream) {
      check(pre_activation == nullptr
                ? plumb_matmul(&args_, workspace, bytes, stream)
                : plumb_matmul_with_pre_activation(&args_, pre_activation, workspace, bytes, stream));
    };
    return with_workspace_and_stream(call_, args_.device, {}, wanted, launch) == 0;
  }

 private:
  ffi::PackedArgs call_;
  DLDevice device_;
  plumb_matmul_args args_;
};

}  // namespace plumb::detail::python
