// What -G hides behind calls, generic addresses and the stack.
#include <cuda/barrier>

#include "helpers.cuh"

BOUNDED(128) ordered_by_the_librarys_barrier(float* out) {
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, 128);
  __syncthreads();
  if (threadIdx.x == 0) grid_wait();
  barrier.arrive_and_wait();
  out[threadIdx.x] = 0;
}

BOUNDED(128) arrives_before_it_waits(float* out) {
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, 128);
  __syncthreads();
  barrier.arrive_and_wait();
  if (threadIdx.x == 0) grid_wait();
  out[threadIdx.x] = 0;  // <- pdl-early-write
}

BOUNDED(128) barrier_named_in_a_register(float* out) {
  if (threadIdx.x == 0) grid_wait();
  __barrier_sync(0);  // as in cooperative groups
  out[threadIdx.x] = 0;
}

BOUNDED(128) no_barrier_at_all(float* data) {
  __shared__ float s[128];
  s[threadIdx.x] = data[threadIdx.x];  // <- shared-race
  data[threadIdx.x] = s[127 - threadIdx.x];
}
