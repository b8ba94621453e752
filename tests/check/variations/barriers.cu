// Barriers that only some threads come to, and look-alikes that are right.
#include "helpers.cuh"

BOUNDED(256) inside_a_bounds_check(float* data, unsigned n) {
  __shared__ float s[256];
  if (threadIdx.x < n) {
    s[threadIdx.x] = data[threadIdx.x];
    __syncthreads();  // <- divergent-barrier
    data[threadIdx.x] = s[0];
  }
  __syncthreads();
  data[256 + threadIdx.x] = s[1];
}

// assume: arg1=256 block.x=256
KERNEL inside_a_check_that_all_pass(float* data, unsigned n) {
  if (threadIdx.x < n) {
    data[threadIdx.x] = 1;
    __syncthreads();
    data[threadIdx.x ^ 1] += 1;
  }
  __syncthreads();
  data[256 + threadIdx.x] = data[0];
}

BOUNDED(256) early_return(float* data, unsigned n) {
  if (threadIdx.x >= n) return;
  data[threadIdx.x] = 1;
  __syncthreads();
  data[256 + threadIdx.x] = data[0];
}

// assume: arg1=1000
KERNEL ragged_trips(float* data, int n) {
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    data[i] = 1;
    __syncthreads();  // <- divergent-barrier
  }
  __syncthreads();
  data[threadIdx.x] += data[0];
}

BOUNDED(128) uniform_after_all(float* data) {
  if (threadIdx.x * threadIdx.x % 4 < 2) {
    data[threadIdx.x] = 1;
    __syncthreads();
  }
  data[threadIdx.x ^ 1] += 1;
  __syncthreads();
  data[128 + threadIdx.x] = data[0];
}

BOUNDED(128) roles(float* data, int n) {
  if (threadIdx.x < 32) {
    for (int i = 0; i < n; ++i) {
      data[i] = i;
      __syncthreads();
    }
  } else {
#pragma unroll 1
    for (int i = 0; i < n; ++i) {
      __syncthreads();
      data[n + threadIdx.x] += data[i];
    }
  }
  __syncthreads();
  data[threadIdx.x] = data[n];
}

BOUNDED(128) on_data(float* data) {
  if (data[threadIdx.x / 64] > 0) __syncthreads();
  data[threadIdx.x] = 1;
  __syncthreads();
  data[128 + threadIdx.x] = data[0];
}
