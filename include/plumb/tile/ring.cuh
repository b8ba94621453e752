// A ring of shared-memory stages between one thread that fills them by TMA and the warps that read them.
#pragma once

#include <cstdint>

#include "plumb/core/ptr.hpp"
#include "plumb/ptx/mbarrier.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"

namespace plumb {

using Mbarrier = Ptr<std::uint64_t, Space::shared, 8>;

/// A phase ends after so many arrivals. A barrier of the whole block must follow.
PLUMB_DEVICE void init_barrier(Mbarrier barrier, int arrivals) { ptx::mbarrier_init(barrier.address(), arrivals); }

PLUMB_DEVICE void arrive(Mbarrier barrier) { ptx::mbarrier_arrive(barrier.address()); }

/// At the barrier that has this address in block `rank` of the cluster.
PLUMB_DEVICE void arrive_at(Mbarrier barrier, int rank) { ptx::mbarrier_arrive_remote(barrier.address(), rank); }

/// The phase then also waits for so many bytes.
PLUMB_DEVICE void arrive_expecting(Mbarrier barrier, int bytes) {
  ptx::mbarrier_arrive_expect_tx(barrier.address(), bytes);
}

/// Stores 16 bytes at this address in block `rank` of the cluster. They count at its own `barrier`.
template <class T, int AlignBits, int Count>
PLUMB_DEVICE void send(BitPtr<T, Space::shared, AlignBits> to, const Fragment<T, Count>& values, Mbarrier barrier,
                       int rank) {
  ptx::st_async(to.address(),
                detail::to_words<detail::checked_access_bytes<Count * bits_of<T>, AlignBits>()>(values).at,
                barrier.address(), rank);
}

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

namespace detail {

template <int Stages>
struct RingCursor {
  int next = 0;
  int parity = 0;

  [[nodiscard]] PLUMB_DEVICE int slot() const { return 2 * next + parity; }

  PLUMB_DEVICE int advance() {
    const int stage = next;
    if (++next == Stages) {
      next = 0;
      parity ^= 1;
    }
    return stage;
  }
};

}  // namespace detail

/// Owns the barriers and their phases; the stages' storage is the caller's. In a cluster a stage is free once the
/// readers of every block have released it, so any block may multicast into it.
template <int Stages>
class Ring {
 public:
  static constexpr int kBarriers = 2 * Stages;

  /// Every thread of every block in the cluster must call this, in one-dimensional blocks. Each of the `writers`
  /// threads acquires every stage, for its own part of the bytes.
  PLUMB_DEVICE Ring(Mbarrier barriers, int reader_warps, int writers = 1) : Ring(barriers, Unready{}) {
    if (threadIdx.x == 0) initialise<1>(0, reader_warps, writers);
    publish();
  }

  struct Unready {
    bool own_stages = false;  ///< Nothing is multicast, so no block waits for another's readers.
  };

  /// The same in three calls, so that several warps can share the work.
  PLUMB_DEVICE Ring(Mbarrier barriers, Unready how)
      : barriers_(barriers),
        own_stages_(how.own_stages),
        peer_step_(own_stages_ ? kLargestCluster : 1),
        first_peer_(own_stages_ ? ptx::cluster_rank() : 0) {
    static_assert(Stages >= 1 && Stages <= 32, "plumb: a ring has 1 to 32 stages");
  }

  /// By one thread in each of `Parts` warps. Lanes would take turns, and with a fence for every barrier.
  template <int Parts>
  PLUMB_DEVICE void initialise(int part, int reader_warps, int writers) const {
#pragma unroll
    for (int first = 0; first < Stages; first += Parts) {
      if (first + Parts > Stages && first + part >= Stages) break;
      init_barrier(full(first + part), writers);
      init_barrier(empty(first + part), reader_warps * sharers());
    }
    ptx::fence_mbarrier_init();
  }

  /// Warps may call it from different places.
  PLUMB_DEVICE static void publish() {
    ptx::named_barrier_sync(0);
    if (ptx::cluster_size() > 1) ptx::cluster_sync_relaxed();
  }

  struct Filling {
    int stage;
    Mbarrier barrier;  ///< What the stage's loads complete on.
  };

  /// Writer: waits for the next stage to be free. `bytes` counts whole boxes, those that other blocks multicast too.
  [[nodiscard]] PLUMB_DEVICE Filling acquire(int bytes) {
    const int stage = wait_until_free();
    arrive_expecting(full(stage), bytes);
    return {stage, full(stage)};
  }

  /// Writer, as a whole warp that counts as one: once the next stage is free, `copy(stage)` writes to it with stores
  /// and cp.async. Its readers need a proxy fence before wgmma reads that.
  template <class Copy>
  PLUMB_DEVICE void copy_as_warp(Copy copy) {
    const int stage = wait_until_free();
    copy(stage);
    ptx::mbarrier_track_cp_async(full(stage).address());
    __syncwarp();
    if (ptx::lane_index() == 0) arrive(full(stage));
  }

  /// The same for side data. That has two slots for each stage, so `fill(slot)` runs before the stage is free.
  template <class Fill>
  PLUMB_DEVICE void fill_as_warp(Fill fill) {
    fill(writer_.slot());
    copy_as_warp([](int /*stage*/) {});
  }

  /// Writer: waits until every load that it has started has arrived.
  PLUMB_DEVICE void wait_for_loads() const {
#pragma unroll 1
    for (int stage = 0; stage < Stages; ++stage) {
      wait_for_phase(full(stage), stage < writer_.next ? writer_.parity : writer_.parity ^ 1);
    }
  }

  /// Writer, before it exits: a block must outlive the other blocks' arrivals at its barriers.
  PLUMB_DEVICE void drain() {
    if (sharers() == 1) return;
#pragma unroll 1
    for (int i = 0; i < Stages; ++i) wait_until_free();
  }

  /// Reader: waits for the next stage to be full, and returns it.
  [[nodiscard]] PLUMB_DEVICE int wait() {
    wait_for_phase(full(reader_.next), reader_.parity);
    return reader_.advance();
  }

  /// Reader: the same, with `meanwhile()` between a first look at the barrier and any waiting. That hides the latency.
  template <class Work>
  [[nodiscard]] PLUMB_DEVICE int wait_after(Work meanwhile) {
    const bool is_full = ptx::mbarrier_test_wait(full(reader_.next).address(), reader_.parity);
    meanwhile();
    if (__builtin_expect(!is_full, 0)) wait_for_phase(full(reader_.next), reader_.parity);
    return reader_.advance();
  }

  /// Reader: passes over stages that other warps read. It must not wait again until those have been filled.
  PLUMB_DEVICE void skip(int stages) {
    const unsigned position = reader_.next + stages;
    reader_.next = static_cast<int>(position % Stages);
    reader_.parity ^= static_cast<int>(position / Stages % 2);
  }

  /// Reader: the slot of side data for the stage that wait() returns next.
  [[nodiscard]] PLUMB_DEVICE int next_slot() const { return reader_.slot(); }

  /// Reader, as a whole warp: the warp has finished with this stage.
  PLUMB_DEVICE void release(int stage) const {
    __syncwarp();
    const int block = first_peer_ + peer_step_ * ptx::lane_index();
    if (block < ptx::cluster_size()) arrive_at(empty(stage), block);
  }

 private:
  static constexpr int kLargestCluster = 16;

  [[nodiscard]] PLUMB_DEVICE int sharers() const { return own_stages_ ? 1 : ptx::cluster_size(); }
  [[nodiscard]] PLUMB_DEVICE Mbarrier full(int stage) const { return barriers_ + stage; }
  [[nodiscard]] PLUMB_DEVICE Mbarrier empty(int stage) const { return barriers_ + (Stages + stage); }

  // The opposite parity lets the first lap pass.
  PLUMB_DEVICE int wait_until_free() {
    wait_for_phase(empty(writer_.next), writer_.parity ^ 1);
    return writer_.advance();
  }

  Mbarrier barriers_;
  bool own_stages_;
  int peer_step_, first_peer_;  // Each lane tells one block of a release, with no branch in the main loop.
  detail::RingCursor<Stages> writer_, reader_;  // A thread may have both roles. One that it does not use costs nothing.
};

}  // namespace plumb
