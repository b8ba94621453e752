// The products of linear layers, on views that PyTorch would be slow to make, or cannot.
#include <tuple>

#include "plain_product.hpp"

namespace plumb::detail::python {
namespace {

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
