#pragma once

#include "plumb/core/tuple.hpp"
#include "plumb/ptx/thread.cuh"
#include "plumb/ptx/tma.cuh"
#include "plumb/tile/shared_tile.hpp"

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

  /// Counts a warp towards the others' sync(), and goes on without them.
  PLUMB_DEVICE void arrive() const {
    __syncwarp();
    ptx::named_barrier_arrive(barrier, 32 * warps);
  }

  /// A sync after which TMA and wgmma, too, see what the team has written to shared memory.
  PLUMB_DEVICE void publish() const {
    ptx::fence_proxy_async();
    sync();
  }

  /// The same, which also gives the tile of const elements that wgmma takes, or a Tuple of several.
  template <class... Tiles>
  [[nodiscard]] PLUMB_DEVICE auto publish(const Tiles&... written) const {
    publish();
    const Tuple published{read_only(written)...};
    if constexpr (sizeof...(Tiles) == 1) {
      return get<0>(published);
    } else {
      return published;
    }
  }

 private:
  template <class T, int Rows, int Cols, int Width>
  PLUMB_DEVICE static auto read_only(const SharedTile<T, Rows, Cols, Width>& tile) {
    return SharedTile<const T, Rows, Cols, Width>(tile.data().template as<const T>());
  }
};

}  // namespace plumb
