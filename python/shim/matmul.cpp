// The functions that plumb/_ops/matmul.py calls.
#include <tvm/ffi/container/shape.h>

#include "call.hpp"
#include "product.hpp"

namespace plumb::detail::python {
namespace {

/// One Python call, validated in full: nothing is launched until all of its library calls are known to be legal.
class Call {
 public:
  explicit Call(ffi::PackedArgs values)
      : values_(values),
        operands_(read_operands(product_values(values))),
        product_(operands_),
        workspace_(read_workspace(product_values(values)[kWorkspace], operands_.a)),
        args_(read_options(values, operands_.a.device)) {
    read_scalars(product_values(values), operands_.a, args_);
    const bool looped = product_.call_count() > 1;
    if (looped || product_.walks()) check_overlap_between_calls(product_values(values));
    if (looped || !workspace_) query_every_call();
    if (workspace_) workspace_bytes_ = workspace_->shape[0];
  }

  std::int64_t run() {
    const auto launch = [&](void* workspace, std::size_t bytes, void* stream) {
      for (std::int64_t call = 0; call < product_.call_count(); ++call) {
        product_.describe(call, args_);
        check(plumb_matmul(&args_, workspace, bytes, stream));
      }
    };
    return with_workspace_and_stream(values_, args_.device, workspace_, workspace_bytes_, launch);
  }

  ffi::Array<ffi::Any> explain() {
    plumb_plan_info info{sizeof(plumb_plan_info)};
    std::size_t used_bytes = 0;
    for (std::int64_t call = product_.call_count() - 1; call >= 0; --call) {
      product_.describe(call, args_);
      check(plumb_matmul_explain(&args_, workspace_bytes_, &info));
      used_bytes = std::max(used_bytes, info.workspace_bytes);
    }
    return plan_fields(info, workspace_ ? used_bytes : workspace_bytes_, product_.call_count());
  }

 private:
  /// The library checks each call for overlap, but cannot see one call writing what another reads or writes.
  void check_overlap_between_calls(ffi::PackedArgs values) const {
    const auto& [a, b, out, c, bias] = operands_;
    if (!strides_nest(out)) {
      fail(kValueError, "out with shape ", to_text(out.shape), " and strides ", to_text(out.strides),
           " cannot be shown not to overlap itself; every element of the output needs its own address");
    }
    const auto check_against = [&](const Array& other) {
      require_separate_ranges(out, other);
      if (workspace_) require_separate_ranges(*workspace_, other);
    };
    std::ranges::for_each(stored_parts(a, DepthAxis::last), check_against);
    std::ranges::for_each(stored_parts(b, DepthAxis::second_last), check_against);
    if (bias) check_against(*bias);
    if (c && (args_.beta.data != nullptr || args_.beta.value != 0) && !same_view(*c, out)) check_against(*c);
    if (args_.alpha.data != nullptr) check_against(read_array("alpha", values[kAlpha]));
    if (args_.beta.data != nullptr) check_against(read_array("beta", values[kBeta]));
    if (workspace_) require_separate_ranges(*workspace_, out);
  }

  /// Calls differ in alignment, and so in the workspace that they want. The query also validates.
  void query_every_call() {
    for (std::int64_t call = 0; call < product_.call_count(); ++call) {
      std::size_t bytes = 0;
      product_.describe(call, args_);
      check(query_workspace(args_, bytes));
      workspace_bytes_ = std::max(workspace_bytes_, bytes);
    }
  }

  ffi::PackedArgs values_;
  Operands operands_;
  Product product_;
  std::optional<Array> workspace_;
  std::size_t workspace_bytes_ = 0;
  plumb_matmul_args args_;
};

/// Null unless `value` is a tensor of two dimensions.
const DLTensor* as_plain_matrix(ffi::AnyView value) {
  if (value.type_index() != ffi::TypeIndex::kTVMFFITensor) return nullptr;
  const auto* tensor = value.cast<DLTensor*>();
  return tensor->ndim == 2 ? tensor : nullptr;
}

plumb_matrix describe(const DLTensor& x) {
  void* data = static_cast<std::byte*>(x.data) + x.byte_offset;
  return {data, dtype_of(x.dtype), 1, x.shape[0], x.shape[1], 0, x.strides[0], x.strides[1]};
}

/// What torch.mm does needs no broadcasting, and so none of Call's allocations. Nothing, if the product is any other or
/// the library refuses it: Call then says why in Python's terms.
std::optional<std::int64_t> run_two_matrices(ffi::PackedArgs values) {
  const ffi::PackedArgs product = product_values(values);
  const DLTensor* a = as_plain_matrix(product[kA]);
  const DLTensor* b = as_plain_matrix(product[kB]);
  const DLTensor* out = as_plain_matrix(product[kOut]);
  const auto alpha = product[kAlpha].as<double>();
  if (a == nullptr || b == nullptr || out == nullptr || product[kWorkspace] != nullptr || product[kBias] != nullptr ||
      product[kC] != nullptr || !alpha || product[kBeta].as<double>() != 0)
    return {};
  const auto [kind, index] = a->device;
  const auto elsewhere = [&](const DLTensor* x) {
    return x->device.device_type != kind || x->device.device_id != index;
  };
  if ((kind != kDLCUDA && kind != kDLCPU) || elsewhere(b) || elsewhere(out)) return {};

  plumb_matmul_args args = read_options(values, kind == kDLCPU ? PLUMB_HOST : index);
  args.a = describe(*a);
  args.b = describe(*b);
  args.d = describe(*out);
  args.alpha.value = as_fp32("alpha", *alpha);
  std::size_t wanted = 0;
  if (query_workspace(args, wanted) != PLUMB_OK) return {};
  return with_workspace_and_stream(
      values, args.device, {}, wanted,
      [&](void* workspace, std::size_t bytes, void* stream) { check(plumb_matmul(&args, workspace, bytes, stream)); });
}

void matmul(ffi::PackedArgs values, ffi::Any* result) {
  const auto missing_bytes = run_two_matrices(values);
  *result = missing_bytes ? *missing_bytes : Call(values).run();
}

void explain(ffi::PackedArgs values, ffi::Any* result) { *result = Call(values).explain(); }

ffi::Shape matmul_shape(const ffi::Shape& a, const ffi::Shape& b) {
  return result_shape({a.data(), a.size()}, {b.data(), b.size()});
}

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::Function::SetGlobal("plumb.matmul", ffi::Function::FromPacked(matmul));
  ffi::Function::SetGlobal("plumb.explain", ffi::Function::FromPacked(explain));
  ffi::Function::SetGlobal("plumb.matmul_shape", ffi::Function::FromTyped(matmul_shape));
}

}  // namespace
}  // namespace plumb::detail::python
