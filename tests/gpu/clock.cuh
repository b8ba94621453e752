#pragma once

#include <cstdint>

namespace plumb::rig {

__device__ inline std::uint64_t microseconds_now() {
  std::uint64_t nanoseconds = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds) : : "memory");
  return nanoseconds / 1000;
}

}  // namespace plumb::rig
