#pragma once

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

// Before sm_90 there is no such instruction, and launch.hpp never lets an image without it start early.

PLUMB_DEVICE void griddepcontrol_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

PLUMB_DEVICE void griddepcontrol_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace plumb::ptx
