// The GPU back end, for code that does not include CUDA. A build without CUDA has api/no_gpu.cpp in its place.
#pragma once

#include <cstdint>

#include "plan/target.hpp"
#include "steps/plan.hpp"

namespace plumb::detail {

/// 0 without a driver.
int device_count();

/// Refuses a device that does not exist, or that Plumb has no kernels for.
const Target& gpu_target(int device);

/// For tests: sets this in every device's Target. No call may be running.
void force(Forced forced);

/// Without a driver in the process there is no device memory, and a call for the CPU must not start one.
bool driver_is_running();

/// Where a call will use its memory.
struct Residence {
  int device;  ///< May be PLUMB_HOST.
  void* stream = nullptr;
};

/// Refuses an address that is not in the device's memory. The driver must be running.
void require_memory(const char* name, std::uintptr_t address, Residence residence);

/// Makes the device current for this thread, which may never have used CUDA, and restores what was current before.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();  // NOLINT(performance-trivially-destructible): only in a build without CUDA.

 private:
  [[maybe_unused]] void* previous_ = nullptr;
};

/// Where and how a call's kernels are launched.
struct Queue {
  int device;
  void* stream;
  Options options;

  /// Under a limit, the next kernel's waiting blocks would take the multiprocessors that are to stay free.
  [[nodiscard]] bool release_early() const { return options.sm_limit == 0; }
};

// These two need a DeviceScope.
void launch(const Plan& plan, const Queue& queue);
void load_kernels(int device);

}  // namespace plumb::detail
