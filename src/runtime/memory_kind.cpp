// A pointer into the wrong memory would kill the CUDA context or the process, so each is looked up first.
#include "runtime/memory_kind.hpp"

#include <cuda.h>
#include <dlfcn.h>

#include <sstream>

#include "plumb/core/error.hpp"

namespace plumb::detail {
namespace {

constexpr const char* kDriver = "libcuda.so.1";

/// Not through the runtime, which refuses a driver older than itself. Another library may be using one.
template <class Function>
Function* exported_by(void* driver, const char* name) {
  void* function = dlsym(driver, name);
  if (function == nullptr) throw Error(PLUMB_UNSUPPORTED, std::string("the CUDA driver has no ") + name);
  return __builtin_bit_cast(Function*, function);
}

void require_memory(const char* name, std::uintptr_t address, int device) {
  static auto* const get_attributes =
      exported_by<decltype(cuPointerGetAttributes)>(dlopen(kDriver, RTLD_LAZY), "cuPointerGetAttributes");
  unsigned type = 0;
  unsigned managed = 0;
  int owner = 0;
  CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* values[] = {&type, &managed, &owner};
  get_attributes(3, which, values, address);  // Memory that CUDA does not know leaves the type 0.
  const int home = type == CU_MEMORYTYPE_DEVICE ? owner : PLUMB_HOST;
  if (home == device || managed != 0) return;

  const auto memory_of = [](int place) {
    return place == PLUMB_HOST ? "host memory" : "the memory of device " + std::to_string(place);
  };
  std::ostringstream message;
  message << name << " is 0x" << std::hex << address << ", which is in " << memory_of(home) << ", but this call needs "
          << memory_of(device);
  throw Error(PLUMB_INVALID_ARGUMENT, message.str());
}

void require_at_home(const Problem& problem) {
  if (problem.empty()) return;
  const auto require = [&](const char* name, const auto& operand) {
    if (operand.type != DType::none) require_memory(name, operand.address, problem.device);
  };
  if (problem.k > 0) {
    require("a.data", problem.a);
    require("b.data", problem.b);
    require("a_scaling.scales.data", problem.a_scaling.scales);
    require("b_scaling.scales.data", problem.b_scaling.scales);
  }
  require("a_scaling.global_scale.data", problem.a_scaling.global);
  require("b_scaling.global_scale.data", problem.b_scaling.global);
  require("d.data", problem.output.d);
  require("c.data", problem.output.c);
  require("bias.data", problem.output.bias);
  require("alpha.data", problem.output.alpha);
  require("beta.data", problem.output.beta);
}

void require_at_home(const GroupedProblem& problem) {
  const int device = problem.whole.device;
  if (problem.status != 0) require_memory("groups.status", problem.status, device);
  if (problem.whole.batch == 0) {
    if (problem.has_tail()) require_at_home(problem.group(0, 0, problem.clamp(kGroupLimit)));
    return;
  }
  if (problem.grouping != Grouping::host_list) {
    require_memory("groups.data", problem.data, device);
    if (problem.scales != 0) require_memory("groups.scales", problem.scales, device);
  }
  Problem whole = problem.whole;
  if (problem.gate.present() && whole.output.d.address == 0) whole.output.d = problem.gate.gated;
  if (!problem.is_list()) require_at_home(whole);
  if (problem.grouping != Grouping::host_list) return;

  for (int index = 0; index < problem.whole.batch; ++index) {
    try {
      require_at_home(host_group(problem, index));
    } catch (const Error& error) {
      throw Error(error.status(), "group " + std::to_string(index) + ": " + error.what());
    }
  }
}

void require_at_home(const Conversion& conversion) {
  if (conversion.empty()) return;
  const int device = conversion.device;
  const Scaling& scaling = conversion.scaling;
  require_memory("values.data", conversion.values.address, device);
  require_memory("codes.data", conversion.codes.address, device);
  if (scaling.scales.address != 0) require_memory("scaling.scales.data", scaling.scales.address, device);
  if (scaling.global.present()) require_memory("scaling.global_scale.data", scaling.global.address, device);
  if (conversion.offsets.count > 0) require_memory("groups.data", conversion.offsets.address, device);
}

/// Without a driver in the process there is no device memory, and a call for the CPU must not start one.
bool driver_is_running() {
  void* driver = dlopen(kDriver, RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return false;
  int devices = 0;
  const bool started = exported_by<decltype(cuDeviceGetCount)>(driver, "cuDeviceGetCount")(&devices) == CUDA_SUCCESS;
  dlclose(driver);
  return started;
}

void require_workspace(const void* workspace, int device) {
  require_memory("workspace", __builtin_bit_cast(std::uintptr_t, workspace), device);
}

}  // namespace

void require_device_memory(const Problem& problem, const void* workspace, std::size_t workspace_bytes) {
  require_at_home(problem);
  if (workspace_bytes > 0) require_workspace(workspace, problem.device);
}

void require_device_memory(const GroupedProblem& problem, const void* workspace) {
  require_at_home(problem);
  require_workspace(workspace, problem.whole.device);
}

void require_device_memory(const Conversion& conversion, const void* workspace, std::size_t workspace_bytes) {
  require_at_home(conversion);
  if (workspace_bytes > 0) require_workspace(workspace, conversion.device);
}

void gpu::require_memory(const char* name, std::uintptr_t address, int device) {
  if (device != PLUMB_HOST || driver_is_running()) detail::require_memory(name, address, device);
}

void gpu::require_host_memory(const Conversion& conversion) {
  if (driver_is_running()) require_at_home(conversion);
}

void gpu::require_host_memory(const Problem& problem) {
  if (driver_is_running()) require_at_home(problem);
}

void gpu::require_host_memory(const GroupedProblem& problem) {
  if (driver_is_running()) require_at_home(problem);
}

void gpu::require_readable_list(const GroupedProblem& problem) {
  if (problem.grouping != Grouping::host_list) return;
  require_memory("groups.data", problem.data, PLUMB_HOST);
  if (problem.scales != 0) require_memory("groups.scales", problem.scales, PLUMB_HOST);
}

}  // namespace plumb::detail
