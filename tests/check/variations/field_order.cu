// Races as they are written in the field, with the toolkit's own calls.
#include <cooperative_groups.h>

#include <cuda/barrier>

#include "helpers.cuh"

namespace cg = cooperative_groups;

KERNEL exit_on_a_device_count(const unsigned* count, float* out) {
  if (blockIdx.x >= *count) return;  // <- pdl-early-read
  cudaGridDependencySynchronize();
  out[blockIdx.x] = 1;
}

KERNEL exit_on_a_host_count(unsigned count, float* out) {
  if (blockIdx.x >= count) return;
  cudaGridDependencySynchronize();
  out[blockIdx.x] = 1;
}

KERNEL padding_blocks_clear(float* out, unsigned rows) {
  if (blockIdx.x >= rows) {
    out[blockIdx.x] = 0;  // <- pdl-early-write
    return;
  }
  cudaGridDependencySynchronize();
  out[blockIdx.x] *= 3;
}

KERNEL trigger_is_no_wait(const float* in, float* out) {
  cudaTriggerProgrammaticLaunchCompletion();
  __threadfence();
  const float x = in[threadIdx.x];  // <- pdl-early-read
  cudaGridDependencySynchronize();
  out[threadIdx.x] = x;
}

KERNEL trigger_first(const float* in, float* out) {
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  out[threadIdx.x] = in[threadIdx.x];
}

KERNEL wait_in_a_strided_loop(float* data, float* sums, int n) {
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    cudaGridDependencySynchronize();
    sum += data[i];
  }
  sums[threadIdx.x] = sum;  // <- pdl-early-write
}

KERNEL group_leader_waits(float* out) {
  const cg::thread_block block = cg::this_thread_block();
  if (block.thread_rank() == 0) cudaGridDependencySynchronize();
  block.sync();
  out[threadIdx.x] = 1;
}

KERNEL tile_sync_is_too_small(float* out) {
  const cg::thread_block block = cg::this_thread_block();
  if (block.thread_rank() == 0) cudaGridDependencySynchronize();
  cg::tiled_partition<32>(block).sync();
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

KERNEL counting_barrier(float* out) {
  if (threadIdx.x < 32) cudaGridDependencySynchronize();
  out[threadIdx.x] = __syncthreads_count(threadIdx.x & 1);
}

#ifndef __CUDACC_DEBUG__  // The manual lists this among the limits in debug builds.
KERNEL library_barrier(float* out) {
  using Barrier = cuda::barrier<cuda::thread_scope_block>;
  __shared__ __align__(8) char storage[sizeof(Barrier)];
  Barrier& barrier = *as<Barrier>(storage);
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  if (threadIdx.x == 0) cudaGridDependencySynchronize();
  barrier.arrive_and_wait();
  out[threadIdx.x] = 1;
}
#endif

KERNEL one_case_forgets(float* out, int mode) {
  switch (mode) {
    case 0: cudaGridDependencySynchronize(); out[0] = 1; break;
    case 1: cudaGridDependencySynchronize(); out[1] += 2; break;
    case 2: __nanosleep(5); out[7] = 3; break;  // <- pdl-early-write
    case 3: cudaGridDependencySynchronize(); out[3] *= 4; break;
    default: break;
  }
}

KERNEL every_case_waits(float* out, int mode) {
  if (mode == 0) cudaGridDependencySynchronize();
  __nanosleep(5);
  if (mode != 0) cudaGridDependencySynchronize();
  out[mode] = 1;
}

KERNEL first_tile_of_a_persistent_block(float* out, int tiles) {
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    if (tile == int(blockIdx.x)) cudaGridDependencySynchronize();
    out[tile] += 1;
  }
}

KERNEL tile_zero_only(float* out, int tiles) {
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    if (tile == 0) cudaGridDependencySynchronize();
    out[tile] = 1;  // <- pdl-early-write
  }
}

#ifndef __CUDACC_DEBUG__  // The manual lists this among the limits in debug builds.
KERNEL first_trip_of_two_loops(float* out, int rows, int columns) {
  for (int r = 0; r < rows; ++r) {
    for (int c = 0; c < columns; ++c) {
      if (r == 0 && c == 0) cudaGridDependencySynchronize();
      out[r * columns + c] += 1;
    }
  }
}
#endif

KERNEL counts_down(float* out, int n) {
  for (int i = n - 1; i >= 0; --i) {
    if (i == n - 1) cudaGridDependencySynchronize();
    out[i] += 1;
  }
}

KERNEL same_bound_twice(float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) cudaGridDependencySynchronize();
  for (int j = i; j < n; j += gridDim.x * blockDim.x) out[j] += 1;
}

KERNEL optional_bias(const float* bias, float* out) {
  __shared__ float staged[128];
  staged[threadIdx.x] = bias ? bias[threadIdx.x] : 0;  // <- pdl-early-read
  cudaGridDependencySynchronize();
  __syncthreads();
  out[threadIdx.x] += staged[127 - threadIdx.x];
}

KERNEL either_space(const float* in, float* out, int cached) {
  __shared__ float copy[32];
  copy[threadIdx.x] = cached;
  __syncthreads();
  const volatile float* from = cached ? copy : in;
  const float x = from[31 - threadIdx.x];  // <- pdl-early-read
  cudaGridDependencySynchronize();
  out[0] = x;
}

KERNEL __launch_bounds__(256) named_handover(float* out) {
  if (threadIdx.x < 128) {
    cudaGridDependencySynchronize();
    asm volatile("bar.arrive 1, 256;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 256;" ::: "memory");
    out[threadIdx.x] = 1;
  }
}

KERNEL __launch_bounds__(256) named_handover_too_soon(float* out) {
  if (threadIdx.x < 128) {
    asm volatile("bar.arrive 1, 256;" ::: "memory");
    cudaGridDependencySynchronize();
  } else {
    asm volatile("bar.sync 1, 256;" ::: "memory");
    out[threadIdx.x] = 1;  // <- pdl-early-write
  }
}

KERNEL __cluster_dims__(2) cluster_group(float* out) {
  if (threadIdx.x == 0) cudaGridDependencySynchronize();
  cg::this_cluster().sync();
  out[threadIdx.x] = 1;
}

struct Options {
  float* out;
  int n;
  bool fused, pdl;
};

KERNEL second_switch(Options options) {
  if (options.pdl) cudaGridDependencySynchronize();
  if (options.fused) options.out[threadIdx.x] = options.n;
}

KERNEL grid_constant_switch(const __grid_constant__ Options options) {
  if (options.pdl) cudaGridDependencySynchronize();
  options.out[threadIdx.x] = options.n;
}

KERNEL read_above_the_switch(Options options) {
  const float x = options.out[0];  // <- pdl-early-read
  if (options.pdl) cudaGridDependencySynchronize();
  options.out[threadIdx.x] = x;
}

// assume: arg1=1
KERNEL stated_switch(float* out, bool pdl) {
  if (pdl) cudaGridDependencySynchronize();
  out[threadIdx.x] = 1;
}
