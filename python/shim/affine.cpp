// The function that plumb/_torch/affine.py calls. It makes the views that would cost PyTorch more than a launch.
#include "call.hpp"

namespace plumb::detail::python {
namespace {

/// The values after the stream, and before the options.
enum AffineValue : std::uint8_t { kResult, kLeft, kRight, kColumnBias, kTurnsLeft, kTurnsRight };

/// All dimensions but the last as rows, if their strides allow it.
std::optional<plumb_matrix> as_rows(const DLTensor& x, bool turned) {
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

/// False, with nothing launched, if the product needs the general path, which also explains any fault.
void product_of_rows(ffi::PackedArgs call, ffi::Any* done) {
  *done = false;
  const ffi::PackedArgs values = call.Slice(1);
  const auto [kind, index] = values[kResult].cast<DLTensor*>()->device;
  if (kind != kDLCUDA && kind != kDLCPU) return;
  plumb_matmul_args args = read_options(call, kind == kDLCPU ? PLUMB_HOST : index);
  const auto describe = [&](plumb_matrix& matrix, AffineValue which, bool turned) {
    const DLTensor& x = *values[which].cast<DLTensor*>();
    const std::optional<plumb_matrix> rows = as_rows(x, turned);
    if (rows) matrix = *rows;
    return rows && x.device.device_type == kind && x.device.device_id == index;
  };
  const bool described = describe(args.d, kResult, false) && describe(args.a, kLeft, values[kTurnsLeft].cast<bool>()) &&
                         describe(args.b, kRight, values[kTurnsRight].cast<bool>()) &&
                         (values[kColumnBias] == nullptr || describe(args.bias, kColumnBias, false));
  std::size_t wanted = 0;
  if (!described || plumb_matmul_workspace_size(&args, &wanted) != PLUMB_OK) return;
  const auto launch = [&](void* workspace, std::size_t bytes, void* stream) {
    check(plumb_matmul(&args, workspace, bytes, stream));
  };
  *done = with_workspace_and_stream(call, args.device, {}, wanted, launch) == 0;
}

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::Function::SetGlobal("plumb.product_of_rows", ffi::Function::FromPacked(product_of_rows));
}

}  // namespace
}  // namespace plumb::detail::python
