// The functions that plumb/_matmul.py calls.
#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/function.h>

#include "options.hpp"
#include "product.hpp"

namespace plumb::detail::python {
namespace {

enum Argument {
  kStream,  // An address, or None for the stream and the allocator that TVM-FFI took from the tensors' framework.
  kOut,
  kWorkspace,
  kA,
  kB,
  kBias,
  kC,
  kAlpha,
  kBeta,
  kActivation,
  kPdl,
  kBatchInvariant,
  kSmLimit,
  kTf32
};

/// One Python call, validated in full: nothing is launched until all of its library calls are known to be legal.
class Call {
 public:
  explicit Call(ffi::PackedArgs values)
      : operands_{read_array("a", values[kA]), read_array("b", values[kB]), read_array("out", values[kOut]),
                  read_optional_array("c", values[kC]), read_optional_array("bias", values[kBias])},
        product_(operands_),
        workspace_(read_workspace(values[kWorkspace], operands_.a)) {
    args_.device = operands_.a.device;
    args_.alpha = read_scalar("alpha", values[kAlpha], operands_.a);
    args_.beta = read_scalar("beta", values[kBeta], operands_.a);
    args_.activation = read_activation(values[kActivation]);
    args_.pdl = read_switch("pdl", values[kPdl]);
    args_.batch_invariant = read_switch("batch_invariant", values[kBatchInvariant]);
    args_.sm_limit = read_sm_limit(values[kSmLimit]);
    args_.tf32 = read_switch("tf32", values[kTf32]);

    const bool looped = product_.call_count() > 1;
    if (looped) check_overlap_between_calls(values);
    if (looped || !workspace_) query_every_call();
    if (workspace_) workspace_bytes_ = workspace_->shape[0];
  }

  /// Returns 0, or, with nothing launched, the bytes of workspace that the caller must come back with.
  std::size_t run(ffi::AnyView stream_address) {
    const bool from_environment = stream_address == nullptr;
    void* workspace = workspace_ ? workspace_->element() : nullptr;
    std::optional<ffi::Tensor> allocated;
    if (!workspace_ && workspace_bytes_ > 0) {
      if (!from_environment || TVMFFIEnvGetDLPackManagedTensorAllocator() == nullptr) return workspace_bytes_;
      workspace = allocated.emplace(allocate_workspace(workspace_bytes_, args_.device)).data_ptr();
    }
    void* stream = nullptr;
    if (args_.device != PLUMB_HOST) {
      stream = from_environment ? TVMFFIEnvGetStream(kDLCUDA, args_.device)
                                : std::bit_cast<void*>(stream_address.cast<std::int64_t>());
    }
    for (std::int64_t call = 0; call < product_.call_count(); ++call) {
      product_.describe(call, args_);
      check(plumb_matmul(&args_, workspace, workspace_bytes_, stream));
    }
    return 0;
  }

  /// The fields of plumb.Plan.
  ffi::Array<ffi::Any> explain() {
    plumb_plan_info info{sizeof(plumb_plan_info)};
    std::size_t used_bytes = 0;
    for (std::int64_t call = product_.call_count() - 1; call >= 0; --call) {
      product_.describe(call, args_);
      check(plumb_matmul_explain(&args_, workspace_bytes_, &info));
      used_bytes = std::max(used_bytes, info.workspace_bytes);
    }
    const std::size_t wanted_bytes = workspace_ ? used_bytes : workspace_bytes_;
    return {ffi::String(+info.backend), ffi::String(+info.kernel), ffi::String(+info.reason),
            static_cast<std::int64_t>(wanted_bytes), product_.call_count()};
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
    check_against(a);
    check_against(b);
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
      check(plumb_matmul_workspace_size(&args_, &bytes));
      workspace_bytes_ = std::max(workspace_bytes_, bytes);
    }
  }

  Operands operands_;
  Product product_;
  std::optional<Array> workspace_;
  std::size_t workspace_bytes_ = 0;
  plumb_matmul_args args_ = plumb_matmul_defaults();
};

void matmul(ffi::PackedArgs values, ffi::Any* result) {
  *result = static_cast<std::int64_t>(Call(values).run(values[kStream]));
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
