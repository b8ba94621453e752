#pragma once

#include <cuda.h>

#include "plan/problem.hpp"
#include "plan/profile.hpp"

namespace plumb::detail {

/// 0 without a driver.
int device_count();

/// Refuses a device that does not exist, or that Plumb has no kernels for.
const Gpu& gpu_facts(int device);

/// Makes the device current for this thread, which may never have used CUDA, and restores what was current before.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  CUcontext previous_ = nullptr;
};

}  // namespace plumb::detail
