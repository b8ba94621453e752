// The products of linear layers, on views that PyTorch would be slow to make, or cannot.
#include <tuple>

#include "call.hpp"

namespace plumb::detail::python {
namespace {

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

void product_of_rows(ffi::PackedArgs call, ffi::Any* done) {
  enum Value : std::uint8_t { kResult, kLeft, kRight, kColumnBias, kPreActivation, kTurnsLeft, kTurnsRight };
  const ffi::PackedArgs values = call.Slice(1);
  PlainProduct product(call);
  plumb_matmul_args& args = product.args();
  plumb_matrix kept{};
  const bool keeps = values[kPreActivation] != nullptr;
  *done = product.describe(args.d, kResult) && product.describe(args.a, kLeft, values[kTurnsLeft].cast<bool>()) &&
          product.describe(args.b, kRight, values[kTurnsRight].cast<bool>()) &&
          (values[kColumnBias] == nullptr || product.describe(args.bias, kColumnBias)) &&
          (!keeps || product.describe(kept, kPreActivation)) && product.run(keeps ? &kept : nullptr);
}

/// Two weights of one shape are a batch, wherever they lie. Their results are the halves of each row.
bool run_pair(PlainProduct product) {
  enum Value : std::uint8_t { kResult, kRows, kFirst, kSecond };
  constexpr std::int64_t kFarthestBytes = std::int64_t{1} << 36;  // Beyond this, TMA would not read the batch.
  plumb_matrix &a = product.args().a, &b = product.args().b, &d = product.args().d;
  plumb_matrix second{};
  if (!product.describe(d, kResult) || !product.describe(a, kRows) || !product.describe(b, kFirst, true) ||
      !product.describe(second, kSecond, true))
    return false;
  const auto outline = [](const plumb_matrix& x) {
    return std::tie(x.dtype, x.rows, x.cols, x.row_stride, x.col_stride);
  };
  const std::int64_t bytes = std::bit_cast<std::int64_t>(second.data) - std::bit_cast<std::int64_t>(b.data);
  if (outline(b) != outline(second) || d.cols != 2 * b.cols || bytes % 16 != 0 || std::abs(bytes) >= kFarthestBytes)
    return false;
  const auto element_bytes = [](const plumb_matrix& x) { return x.dtype == PLUMB_F32 ? 4 : 2; };
  a.batch = b.batch = d.batch = 2;
  b.batch_stride = std::abs(bytes) / element_bytes(b);
  d.cols = b.cols;
  d.batch_stride = d.cols * d.col_stride;
  if (bytes < 0) {  // TMA cannot step backwards, but the stores can.
    b.data = second.data;
    d.data = static_cast<const std::byte*>(d.data) + d.batch_stride * element_bytes(d);
    d.batch_stride = -d.batch_stride;
  }
  return product.run();
}

void product_of_pair(ffi::PackedArgs call, ffi::Any* done) { *done = run_pair(PlainProduct(call)); }

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::Function::SetGlobal("plumb.product_of_rows", ffi::Function::FromPacked(product_of_rows));
  ffi::Function::SetGlobal("plumb.product_of_pair", ffi::Function::FromPacked(product_of_pair));
}

}  // namespace
}  // namespace plumb::detail::python
