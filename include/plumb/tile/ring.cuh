// A ring of shared-memory stages between one thread that fills them by TMA and the warps that read them.
#pragma once

#include <cstdint>

#include "plumb/core/ptr.hpp"
#include "plumb/ptx/mbarrier.cuh"
#include "plumb/ptx/thread.cuh"

namespace plumb {

using Mbarrier = Ptr<std::uint64_t, Space::shared, 8>;

/// Waits for the phase of this parity to end. With PLUMB_BOUNDED_WAITS a wait of some seconds traps instead of hanging.
PLUMB_DEVICE void wait_for_phase(Mbarrier barrier, int parity) {
#ifdef PLUMB_BOUNDED_WAITS
  constexpr long long kLimitCycles = 4'000'000'000;
  const long long start = clock64();
  while (!ptx::mbarrier_try_wait(barrier.address(), parity)) {
    if (clock64() - start > kLimitCycles) __trap();
  }
#else
  while (!ptx::mbarrier_try_wait(barrier.address(), parity)) {
  }
#endif
}

/// Owns the barriers and their phases; the stages' storage is the caller's. In a cluster a stage is free once the
/// readers of every block have released it, so any block may multicast into it.
template <int Stages>
class Ring {
 public:
  static constexpr int kBarriers = 2 * Stages;

  /// Every thread of every block in the cluster must call this, in one-dimensional blocks.
  PLUMB_DEVICE Ring(Mbarrier barriers, int reader_warps) : barriers_(barriers) {
    static_assert(Stages >= 1 && Stages <= 32, "plumb: a ring has 1 to 32 stages");
    const int blocks = ptx::cluster_size();
    if (const auto stage = static_cast<int>(threadIdx.x); stage < Stages) {
      ptx::mbarrier_init(full(stage).address(), 1);
      ptx::mbarrier_init(empty(stage).address(), reader_warps * blocks);
      ptx::fence_mbarrier_init();
    }
    __syncthreads();
    if (blocks > 1) ptx::cluster_sync_relaxed();
  }

  struct Filling {
    int stage;
    Mbarrier barrier;  ///< What the stage's loads complete on.
  };

  /// Writer: waits for the next stage to be free. `bytes` counts whole boxes, those that other blocks multicast too.
  [[nodiscard]] PLUMB_DEVICE Filling acquire(int bytes) {
    const int stage = wait_until_free();
    ptx::mbarrier_arrive_expect_tx(full(stage).address(), bytes);
    return {stage, full(stage)};
  }

  /// Writer, before it exits: a block must outlive the other blocks' arrivals at its barriers.
  PLUMB_DEVICE void drain() {
    if (ptx::cluster_size() == 1) return;
#pragma unroll 1
    for (int i = 0; i < Stages; ++i) wait_until_free();
  }

  /// Reader: waits for the next stage to be full, and returns it.
  [[nodiscard]] PLUMB_DEVICE int wait() {
    wait_for_phase(full(next_), parity_);
    return advance();
  }

  /// Reader, as a whole warp: the warp has finished with this stage.
  PLUMB_DEVICE void release(int stage) const {
    __syncwarp();
    const int block = ptx::lane_index();
    if (block < ptx::cluster_size()) ptx::mbarrier_arrive_remote(empty(stage).address(), block);
  }

 private:
  [[nodiscard]] PLUMB_DEVICE Mbarrier full(int stage) const { return barriers_ + stage; }
  [[nodiscard]] PLUMB_DEVICE Mbarrier empty(int stage) const { return barriers_ + (Stages + stage); }

  // The opposite parity lets the first lap pass.
  PLUMB_DEVICE int wait_until_free() {
    wait_for_phase(empty(next_), parity_ ^ 1);
    return advance();
  }

  PLUMB_DEVICE int advance() {
    const int stage = next_;
    if (++next_ == Stages) {
      next_ = 0;
      parity_ ^= 1;
    }
    return stage;
  }

  Mbarrier barriers_;
  int next_ = 0;
  int parity_ = 0;
};

}  // namespace plumb
