#pragma once

#include "plumb/ptx/thread.cuh"
#include "plumb/ptx/tma.cuh"

namespace plumb {

/// Consecutive warps of a one-dimensional block that synchronise among themselves.
struct Team {
  int warps;
  int first_warp = 0;
  int barrier = 0;  ///< 1 to 15 for a part of the block, and different for each team. __syncthreads() uses 0.

  [[nodiscard]] PLUMB_DEVICE bool is_leader() const { return static_cast<int>(threadIdx.x) == 32 * first_warp; }

  PLUMB_DEVICE void sync() const {
    __syncwarp();
    ptx::named_barrier_sync(barrier, 32 * warps);
  }

  /// A sync after which TMA and wgmma, too, see what the team has written to shared memory.
  PLUMB_DEVICE void publish() const {
    ptx::fence_proxy_async();
    sync();
  }
};

}  // namespace plumb
