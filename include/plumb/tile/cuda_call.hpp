// Host calls into CUDA. Driver functions are looked up at run time, so a program loads without a driver.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "plumb/core/error.hpp"

namespace plumb {

/// Throws an Error that names `what` unless the call succeeded.
inline void check_cuda(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Reported here, so the caller's next check must not find it again.
  throw Error(PLUMB_CUDA_ERROR, std::string(what) + " failed: " + cudaGetErrorString(status));
}

namespace detail {

template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned kDriverVersion = 12000;
  void* function = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion(name, &function, kDriverVersion, cudaEnableDefault), name);
  if (function == nullptr) throw Error(PLUMB_UNSUPPORTED, std::string("the CUDA driver has no ") + name);
  return __builtin_bit_cast(Function*, function);
}

}  // namespace detail
}  // namespace plumb
