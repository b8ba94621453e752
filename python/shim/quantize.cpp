// The functions that plumb/_ops/quantize.py calls.
#include "call.hpp"
#include "groups.hpp"

namespace plumb::detail::python {
namespace {

/// The values after the stream. The last two are for quantising alone.
enum ConversionValue : std::uint8_t { kTarget, kScratch, kSource, kRounding, kGivenGlobal };

/// Between values and their quantised form, in either direction: one library call for each stack of matrices.
class Conversion {
 public:
  Conversion(Array values, Operand quantized) : values_(std::move(values)), quantized_(std::move(quantized)) {
    require_same_device(quantized_, values_);
    if (values_.shape != quantized_.shape) fail(kValueError, "the values and their codes must have one shape");
    if (const auto& scaling = quantized_.scaling; scaling && scaling->offs)
      groups_ = as_groups(*scaling->offs, PLUMB_SPLIT_K, values_);
  }

  [[nodiscard]] int device() const { return values_.device; }

  void for_each_call(const auto& call) const {
    std::int64_t count = 1;
    for (int axis = 0; axis < values_.rank() - 3; ++axis) count *= values_.shape[axis];
    for (std::int64_t index = 0; index < count; ++index) {
      plumb_quantize_args args{sizeof args, as_matrix(values_), as_matrix(quantized_), as_scaling(quantized_)};
      args.groups = groups_ ? &*groups_ : nullptr;
      args.device = device();
      args.zero_points = zero_points_of(quantized_);
      args.values.data = stack(values_, index);
      args.codes.data = stack(quantized_, index);
      if (const auto& scaling = quantized_.scaling) {
        args.scaling.scales.data = stack(scaling->scales, index);
        if (scaling->global) args.scaling.global_scale.data = stack(*scaling->global, index);
        if (scaling->zero_points) args.zero_points.data = stack(*scaling->zero_points, index);
      }
      call(args);
    }
  }

 private:
  [[nodiscard]] const void* stack(const Array& array, std::int64_t index) const {
    std::int64_t offset = 0;
    for (int axis = 0; axis < values_.rank() - 3; index /= values_.shape[axis++]) {
      if (array.shape[axis] > 1) offset += index % values_.shape[axis] * array.strides[axis];
    }
    return array.element(offset);
  }

  Array values_;
  Operand quantized_;
  std::optional<plumb_groups> groups_;
};

void quantize(ffi::PackedArgs call, ffi::Any* result) {
  const ffi::PackedArgs values = call.Slice(1);
  const Array source = read_array("x", values[kSource]);
  const Conversion conversion(source, read_operand("the result", values[kTarget]));
  const auto for_each_call = [&](const auto& function) {
    conversion.for_each_call([&](plumb_quantize_args& args) {
      args.rounding = values[kRounding].cast<int>();
      args.given_global = values[kGivenGlobal].cast<bool>();
      check(function(&args));
    });
  };
  std::size_t wanted_bytes = 0;
  for_each_call([&](const plumb_quantize_args* args) {
    std::size_t bytes = 0;
    const plumb_status status = plumb_quantize_workspace_size(args, &bytes);
    wanted_bytes = std::max(wanted_bytes, bytes);
    return status;
  });
  const auto launch = [&](void* workspace, std::size_t bytes, void* stream) {
    for_each_call([&](const plumb_quantize_args* args) { return plumb_quantize(args, workspace, bytes, stream); });
  };
  *result =
      with_workspace_and_stream(call, source.device, read_workspace(values[kScratch], source), wanted_bytes, launch);
}

void dequantize(ffi::PackedArgs call, ffi::Any* result) {
  const ffi::PackedArgs values = call.Slice(1);
  const Conversion conversion(read_array("the result", values[kTarget]), read_operand("data", values[kSource]));
  *result =
      with_workspace_and_stream(call, conversion.device(), std::nullopt, 0, [&](void*, std::size_t, void* stream) {
        conversion.for_each_call([&](const plumb_quantize_args& args) { check(plumb_dequantize(&args, stream)); });
      });
}

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::Function::SetGlobal("plumb.quantize", ffi::Function::FromPacked(quantize));
  ffi::Function::SetGlobal("plumb.dequantize", ffi::Function::FromPacked(dequantize));
}

}  // namespace
}  // namespace plumb::detail::python
