// A pointer into the wrong memory would kill the CUDA context or the process, so each is looked up first.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <sstream>

#include "plumb/core/error.hpp"
#include "plumb/core/ptr.hpp"
#include "runtime/runtime.hpp"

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

/// What a graph allocates is unknown to CUDA until the graph runs. So is the host's memory, but the host can read that.
bool may_be_a_graphs(std::uintptr_t address, void* stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &capture) != cudaSuccess) cudaGetLastError();
  const char* const text = raw_pointer(unsafe_assume<const char, Space::global>(address));
  return capture == cudaStreamCaptureStatusActive && access(text, F_OK) != 0 && errno == EFAULT;
}

}  // namespace

void require_memory(const char* name, std::uintptr_t address, Residence residence) {
  const int device = residence.device;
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
  if (type == 0 && may_be_a_graphs(address, residence.stream)) return;

  const auto memory_of = [](int where) {
    return where == PLUMB_HOST ? "host memory" : "the memory of device " + std::to_string(where);
  };
  std::ostringstream message;
  message << name << " is 0x" << std::hex << address << ", which is in " << memory_of(home) << ", but this call needs "
          << memory_of(device);
  throw Error(PLUMB_INVALID_ARGUMENT, message.str());
}

bool driver_is_running() {
  void* driver = dlopen(kDriver, RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return false;
  int devices = 0;
  const bool started = exported_by<decltype(cuDeviceGetCount)>(driver, "cuDeviceGetCount")(&devices) == CUDA_SUCCESS;
  dlclose(driver);
  return started;
}

}  // namespace plumb::detail
