// What every product's call has in common: the order of its arguments, its stream and its workspace.
#pragma once

#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include <atomic>

#include "operands.hpp"
#include "options.hpp"
#include "torch_memory.hpp"
#include "workspace_size.hpp"

namespace plumb::detail::python {

/// A call's values are a stream, one or more products, any arrays of its own, and the options.
enum ProductValue { kOut, kWorkspace, kA, kB, kBias, kC, kAlpha, kBeta, kProductValues };
enum Option { kActivation, kPdl, kBatchInvariant, kSmLimit, kTf32, kOptions };

inline ffi::PackedArgs product_values(ffi::PackedArgs call, int index = 0) {
  return call.Slice(1 + index * kProductValues);
}

inline Operands read_operands(ffi::PackedArgs product) {
  Operands operands{read_operand("a", product[kA]), read_operand("b", product[kB], DepthAxis::second_last),
                    read_array("out", product[kOut]), read_optional_array("c", product[kC]),
                    read_optional_array("bias", product[kBias])};
  operands.check_types_and_devices();
  return operands;
}

inline void read_scalars(ffi::PackedArgs product, const Array& first, plumb_matmul_args& args) {
  args.alpha = read_scalar("alpha", product[kAlpha], first);
  args.beta = read_scalar("beta", product[kBeta], first);
}

inline plumb_matmul_args read_options(ffi::PackedArgs call, int device) {
  const ffi::PackedArgs options = call.Slice(call.size() - kOptions);
  plumb_matmul_args args = plumb_matmul_defaults();
  args.device = device;
  args.activation = read_activation(options[kActivation]);
  args.pdl = read_switch("pdl", options[kPdl]);
  args.batch_invariant = read_switch("batch_invariant", options[kBatchInvariant]);
  args.sm_limit = read_sm_limit(options[kSmLimit]);
  args.tf32 = read_switch("tf32", options[kTf32]);
  return args;
}

/// Passes on the library's advice as a Python warning, the first time that there is any.
inline void advise_once(int device) {
  static std::atomic<bool> advised = false;
  const char* advice = "";
  plumb_device_advice(device, &advice);  // A bad device is for the call itself to refuse.
  if (*advice != '\0' && !advised.exchange(true)) ffi::Function::GetGlobalRequired("plumb.warn")(ffi::String(advice));
}

/// Calls `launch(workspace, bytes, stream)` and returns 0; or, with nothing launched, returns the bytes of workspace
/// that Python must come back with. The call's stream is an address, or None for torch's current one.
inline std::int64_t with_workspace_and_stream(ffi::PackedArgs call, int device, const std::optional<Array>& given,
                                              std::size_t wanted_bytes, const auto& launch) {
  const bool torch = call[0] == nullptr;
  void* stream = nullptr;
  if (device != PLUMB_HOST) {
    advise_once(device);
    stream = torch ? TVMFFIEnvGetStream(kDLCUDA, device) : std::bit_cast<void*>(call[0].cast<std::int64_t>());
  }
  if (given) {
    launch(given->element(), given->shape[0], stream);
    return 0;
  }
  const auto block = torch && wanted_bytes > 0 ? TorchMemory::allocate(wanted_bytes, device) : nullptr;
  if (wanted_bytes > 0 && !block) return static_cast<std::int64_t>(wanted_bytes);
  launch(block.get(), wanted_bytes, stream);
  return 0;
}

/// The fields of plumb.Plan.
inline ffi::Array<ffi::Any> plan_fields(const plumb_plan_info& info, std::size_t workspace_bytes, std::int64_t calls) {
  return {ffi::String(+info.backend), ffi::String(+info.kernel), ffi::String(+info.reason),
          static_cast<std::int64_t>(workspace_bytes), calls};
}

}  // namespace plumb::detail::python
