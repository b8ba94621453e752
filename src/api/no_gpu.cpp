// The GPU back end of a build without CUDA. No call gets past gpu_target().
#include <cstdlib>

#include "problem/refuse.hpp"
#include "runtime/runtime.hpp"

namespace plumb::detail {

const Target& gpu_target(int device) {
  refuse<PLUMB_UNSUPPORTED>("device is ", device, ", but this Plumb was built without CUDA; it must be PLUMB_HOST");
}

int device_count() { return 0; }
bool driver_is_running() { return false; }
void require_memory(const char* /*name*/, std::uintptr_t /*address*/, Residence /*residence*/) { std::abort(); }
DeviceScope::DeviceScope(int /*device*/) { std::abort(); }
DeviceScope::~DeviceScope() = default;
void launch(const Plan& /*plan*/, const Queue& /*queue*/) { std::abort(); }
void load_kernels(int /*device*/) { std::abort(); }

}  // namespace plumb::detail
