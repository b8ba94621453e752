// What the files of hazards share.
#pragma once

#include <cstdint>

#include "hazards.hpp"
#include "plumb/ptx/mbarrier.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/ptx/tma.cuh"

namespace plumb::sim {

__device__ inline std::uint32_t address_of(const void* shared) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(shared));
}

__device__ inline void wait(const std::uint64_t& barrier, int parity) {
  while (!ptx::mbarrier_try_wait(address_of(&barrier), parity)) {
  }
}

/// Ends with a barrier of the block.
__device__ inline void initialise(std::uint64_t& barrier, int arrivals) {
  if (threadIdx.x == 0) ptx::mbarrier_init(address_of(&barrier), arrivals);
  __syncthreads();
}

__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

template <void (*Kernel)(bool, int*), int Threads, int Blocks = 1>
void launch(bool faulty, int* memory) {
  Kernel<<<Blocks, Threads>>>(faulty, memory);
}

}  // namespace plumb::sim

/// After the number of threads that the report names come those of a block, and the blocks.
#define HAZARD(kernel, fault, named, ...) {#kernel, Fault::fault, named, launch<kernel, __VA_ARGS__>}
