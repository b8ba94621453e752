// The functions that plumb/_torch/forms.py calls. A form is a matrix's FP8 codes and their scales.
#include <span>
#include <vector>

#include "plain_product.hpp"
#include "plumb/core/multiple.hpp"

namespace plumb::detail::python {
namespace {

plumb_matrix transposed(plumb_matrix x) {
  std::swap(x.rows, x.cols);
  std::swap(x.row_stride, x.col_stride);
  return x;
}

/// Of one matrix, or of a matrix and its transpose. It returns as with_workspace_and_stream() does.
std::int64_t write_forms(ffi::PackedArgs call, std::span<const plumb_quantize_args> forms,
                         const std::optional<Array>& given = {}) {
  const bool both = forms.size() == 2;
  const plumb_quantize_args *first = &forms.front(), *last = &forms.back();
  std::size_t wanted_bytes = 0;
  check(both ? plumb_quantize_both_workspace_size(first, last, &wanted_bytes)
             : plumb_quantize_workspace_size(first, &wanted_bytes));
  const auto launch = [&](void* workspace, std::size_t bytes, void* stream) {
    check(both ? plumb_quantize_both(first, last, workspace, bytes, stream)
               : plumb_quantize(first, workspace, bytes, stream));
  };
  return with_workspace_and_stream(call, first->device, given, wanted_bytes, launch);
}

/// One of the two forms may be None.
void quantize_forms(ffi::PackedArgs call, ffi::Any* result) {
  enum Value : std::uint8_t { kCodes, kScratch, kSource, kScales, kTransposedCodes, kTransposedScales, kFormat };
  const ffi::PackedArgs values = call.Slice(1);
  const Array source = read_array("x", values[kSource]);
  if (source.rank() != 2) fail(kValueError, "x has shape ", to_text(source.shape), "; it must be a matrix");
  const auto part = [&](Value index) {
    const Array array = read_array("the result", values[index]);
    require_same_device(array, source);
    return as_matrix(array);
  };
  plumb_quantize_args forms[2]{};
  std::size_t count = 0;
  const auto add = [&](const plumb_matrix& x, Value codes, Value scales) {
    if (values[codes] == nullptr) return;
    const plumb_scaling scaling{.format = values[kFormat].cast<int>(), .scales = part(scales)};
    forms[count++] = {sizeof forms[0], x, part(codes), scaling, {}, source.device};
  };
  add(as_matrix(source), kCodes, kScales);
  add(transposed(as_matrix(source)), kTransposedCodes, kTransposedScales);
  if (count == 0) fail(kValueError, "neither form of x is given");
  *result = write_forms(call, std::span(forms).first(count), read_workspace(values[kScratch], source));
}

/// Both operands are rows of FP8 codes, with their scales and their format.
void product_of_forms(ffi::PackedArgs call, ffi::Any* done) {
  enum Value : std::uint8_t { kResult, kLeft, kLeftScales, kLeftFormat, kRight, kRightScales, kRightFormat };
  const ffi::PackedArgs values = call.Slice(1);
  PlainProduct product(call);
  plumb_matmul_args& args = product.args();
  args.a_scaling.format = values[kLeftFormat].cast<int>();
  args.b_scaling.format = values[kRightFormat].cast<int>();
  *done = product.describe(args.d, kResult) && product.describe(args.a, kLeft) &&
          product.describe(args.b, kRight, true) && product.describe(args.a_scaling.scales, kLeftScales) &&
          product.describe(args.b_scaling.scales, kRightScales) && product.run();
}

/// A form that lasts for one call, laid out as the kernels like it.
class PassingForm {
 public:
  PassingForm(const plumb_matrix& values, int format, int device) {
    constexpr std::int64_t kPitch = 16;
    const std::int64_t pitch = round_up(values.cols, kPitch), code_bytes = values.rows * pitch;
    const auto blocks = static_cast<Format>(format);
    const std::int64_t rows = scale_rows(blocks, values.rows), cols = scale_cols(blocks, values.cols);
    const std::size_t bytes = code_bytes + rows * cols * sizeof(float);
    if (device == PLUMB_HOST) on_host_.resize(bytes);
    if (device != PLUMB_HOST) on_gpu_ = TorchMemory::allocate(bytes, device);
    auto* const first = device == PLUMB_HOST ? on_host_.data() : static_cast<std::byte*>(on_gpu_.get());
    if (first == nullptr) return;
    const bool by_row = blocks != Format::fp8_128x128;
    const plumb_matrix codes{first, PLUMB_E4M3, 1, values.rows, values.cols, 0, pitch, 1};
    const plumb_matrix scales{first + code_bytes, PLUMB_F32, 1, rows, cols, 0, by_row ? 1 : cols, by_row ? rows : 1};
    args_ = {sizeof args_, values, codes, {.format = format, .scales = scales}, {}, device};
  }

  [[nodiscard]] bool has_memory() const { return args_.codes.data != nullptr; }
  [[nodiscard]] const plumb_quantize_args& args() const { return args_; }

 private:
  std::vector<std::byte> on_host_;
  TorchMemory::Block on_gpu_;
  plumb_quantize_args args_{};
};

/// Quantises both operands and multiplies them. The left one's transposed form, if it is given, is written too.
bool run_in_fp8(ffi::PackedArgs call) {
  enum Value : std::uint8_t {
    kResult,
    kLeft,
    kLeftFormat,
    kRight,
    kRightFormat,
    kTurnsRight,
    kColumnBias,
    kCodes,
    kScales
  };
  const ffi::PackedArgs values = call.Slice(1);
  PlainProduct product(call);
  plumb_matmul_args& args = product.args();
  plumb_matrix x{}, weight{}, codes{}, scales{};
  const bool keeps = values[kCodes] != nullptr;
  const bool described = product.describe(args.d, kResult) && product.describe(x, kLeft) &&
                         product.describe(weight, kRight, values[kTurnsRight].cast<bool>()) &&
                         (values[kColumnBias] == nullptr || product.describe(args.bias, kColumnBias)) &&
                         (!keeps || (product.describe(codes, kCodes) && product.describe(scales, kScales)));
  const int formats[] = {values[kLeftFormat].cast<int>(), values[kRightFormat].cast<int>()};
  if (!described || !has_row(kFormats, formats[0]) || !has_row(kFormats, formats[1])) return false;

  const PassingForm left(x, formats[0], args.device);
  const plumb_quantize_args forms[] = {
      left.args(), {sizeof forms[0], transposed(x), codes, {.format = formats[0], .scales = scales}, {}, args.device}};
  if (!left.has_memory() || write_forms(call, std::span(forms).first(keeps ? 2 : 1)) != 0) return false;
  const PassingForm right(weight, formats[1], args.device);
  if (!right.has_memory() || write_forms(call, {&right.args(), 1}) != 0) return false;
  args.a = left.args().codes;
  args.a_scaling = left.args().scaling;
  args.b = transposed(right.args().codes);
  args.b_scaling = right.args().scaling;
  return product.run();
}

void product_in_fp8(ffi::PackedArgs call, ffi::Any* done) { *done = run_in_fp8(call); }

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::Function::SetGlobal("plumb.quantize_forms", ffi::Function::FromPacked(quantize_forms));
  ffi::Function::SetGlobal("plumb.product_of_forms", ffi::Function::FromPacked(product_of_forms));
  ffi::Function::SetGlobal("plumb.product_in_fp8", ffi::Function::FromPacked(product_in_fp8));
}

}  // namespace
}  // namespace plumb::detail::python
