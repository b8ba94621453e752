// Warps, warpgroups and clusters.
#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

PLUMB_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % 32); }

/// For one-dimensional blocks. The shuffle tells the compiler that the value is the same across the warp.
PLUMB_DEVICE int warp_index() { return __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0); }

/// True in one lane of a converged warp.
PLUMB_DEVICE bool elect_one() {
  std::uint32_t elected = 0;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

PLUMB_DEVICE int cluster_rank() {
  int rank = 0;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

PLUMB_DEVICE int cluster_size() {
  int size = 0;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  return size;
}

PLUMB_DEVICE int cluster_index() {
  int index = 0;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

PLUMB_DEVICE int cluster_count() {
  int count = 0;
  asm("mov.u32 %0, %%nclusterid.x;" : "=r"(count));
  return count;
}

/// Orders only what a fence before it has released.
PLUMB_DEVICE void cluster_sync_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// A barrier among `threads` threads of the block. Barrier 0 is __syncthreads.
PLUMB_DEVICE void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

PLUMB_DEVICE void named_barrier_sync(int id) { asm volatile("bar.sync %0;" ::"r"(id) : "memory"); }

PLUMB_DEVICE void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// The same, and whether `vote` holds in any of them.
PLUMB_DEVICE bool named_barrier_any(int id, int threads, bool vote) {
  int any = 0;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.b32 %0, 1, 0, p;}"
               : "=r"(any)
               : "r"(id), "r"(threads), "r"(int{vote})
               : "memory");
  return any != 0;
}

/// The same value, but whatever is computed from it stays where it is written.
template <class Word>
PLUMB_DEVICE Word opaque(Word value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <int Registers>
PLUMB_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
PLUMB_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

}  // namespace plumb::ptx
