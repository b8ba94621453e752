// A pointer into the wrong memory would kill the CUDA context or the process, so each is looked up first.
#include "runtime/memory_kind.hpp"

#include <cuda.h>
#include <dlfcn.h>

#include <sstream>

#include "plumb/tile/cuda_call.hpp"
#include "runtime/device.hpp"
#include "runtime/gpu.hpp"

namespace plumb::detail {
namespace {

void require_memory(const char* name, std::uintptr_t address, int device) {
  static auto* const get_attributes = driver_function<decltype(cuPointerGetAttributes)>("cuPointerGetAttributes");
  unsigned type = 0;
  unsigned managed = 0;
  int owner = 0;
  CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* values[] = {&type, &managed, &owner};
  get_attributes(3, which, values, address);  // Memory that CUDA does not know leaves the type 0.
  const int home = type == CU_MEMORYTYPE_DEVICE ? owner : PLUMB_HOST;
  if (home == device || managed != 0) return;

  const auto memory_of = [](int place) { return place == PLUMB_HOST ? "host memory" : "the memory of device " + std::to_string(place); };
  std::ostringstream message;
  message << name << " is 0x" << std::hex << address << ", which is in " << memory_of(home) << ", but this call needs " << memory_of(device);
  throw Error(PLUMB_INVALID_ARGUMENT, message.str());
}

void require_operands_at_home(const Problem& problem) {
  const auto require = [&](const char* name, const auto& operand) {
    if (operand.type != DType::none) require_memory(name, operand.address, problem.device);
  };
  if (problem.k > 0) {
    require("a.data", problem.a);
    require("b.data", problem.b);
  }
  require("d.data", problem.output.d);
  require("c.data", problem.output.c);
  require("bias.data", problem.output.bias);
  require("alpha.data", problem.output.alpha);
  require("beta.data", problem.output.beta);
}

}  // namespace

void require_device_memory(const Problem& problem, const void* workspace, std::size_t workspace_bytes) {
  require_operands_at_home(problem);
  if (workspace_bytes > 0) require_memory("workspace", __builtin_bit_cast(std::uintptr_t, workspace), problem.device);
}

void gpu::require_host_memory(const Problem& problem) {
  // Without a driver in the process there is no device memory, and a call for the CPU must not start one.
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return;
  auto* get_count = __builtin_bit_cast(decltype(&cuDeviceGetCount), dlsym(driver, "cuDeviceGetCount"));
  int devices = 0;
  const bool started = get_count(&devices) == CUDA_SUCCESS;
  dlclose(driver);
  if (started && !problem.empty()) require_operands_at_home(problem);
}

}  // namespace plumb::detail
