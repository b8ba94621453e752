// One thread waits for the block. A thread that has exited counts as arrived, so it must not leave without the rest.
#include "helpers.cuh"

KERNEL waiting_warp_returns_first(int* out, unsigned n) {
  if (threadIdx.x < 32) {
    if (n == 0) return;
    grid_wait();
  }
  __syncthreads();
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

KERNEL all_return_first(int* out, unsigned n) {
  if (n == 0 || blockIdx.x >= n) return;
  if (threadIdx.x < 32) grid_wait();
  __syncthreads();
  out[threadIdx.x] = 1;
}

KERNEL last_threads_return(int* out, unsigned n) {
  if (blockIdx.x * 256 + threadIdx.x >= n) return;
  if (threadIdx.x == 0) grid_wait();
  __syncthreads();
  out[threadIdx.x] = 1;
}

KERNEL last_threads_return_with_the_waiter(int* out, unsigned n) {
  if (blockIdx.x * 256 + threadIdx.x >= n) return;
  if (threadIdx.x == 31) grid_wait();
  __syncthreads();
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

KERNEL first_threads_return(int* out, unsigned start) {
  if (threadIdx.x < start) return;
  if (threadIdx.x == 0) grid_wait();
  __syncthreads();
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

KERNEL waiter_traps(int* out, unsigned n) {
  if (threadIdx.x == 0) {
    if (n == 0) __trap();
    grid_wait();
  }
  __syncthreads();
  out[threadIdx.x] = 1;
}

KERNEL waiting_lane_returns_first(int* out, unsigned n) {
  if (threadIdx.x % 32 == 0) {
    if (n == 0) return;
    grid_wait();
  }
  __syncwarp();
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

KERNEL waiter_leaves_the_cluster(int* out, unsigned n) {
  if (threadIdx.x < 32) {
    if (n == 0) return;
    grid_wait();
  }
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  out[threadIdx.x] = 1;  // <- pdl-early-write
}
