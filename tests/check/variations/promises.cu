// What a barrier's count, its bytes, its mask and a loop's count of trips do and do not promise.
#include <cassert>

#include "helpers.cuh"

struct Stage {
  alignas(128) char data[2048];
  alignas(8) unsigned long long barrier;

  INLINE unsigned set_up(int count) const {
    if (threadIdx.x == 0) init(shared_address(&barrier), count);
    __syncthreads();
    return shared_address(&barrier);
  }
};

INLINE void leader_fetches(Stage& stage, unsigned full, const char* in) {
  if (threadIdx.x == 0) {
    grid_wait();
    expect(full, 512);
    fetch(stage.data, in, 512, full);
  } else {
    arrive(full);
  }
  await(full, 0);
}

KERNEL whole_block_is_counted(const char* in, float* out) {
  __shared__ Stage stage;
  leader_fetches(stage, stage.set_up(blockDim.x), in);
  out[threadIdx.x] = stage.data[threadIdx.x];
}

KERNEL whole_block_is_counted_by_a_literal(const char* in, float* out) {
  __shared__ Stage stage;
  leader_fetches(stage, stage.set_up(128), in);
  out[threadIdx.x] = stage.data[threadIdx.x];
}

KERNEL leader_is_not_counted(const char* in, float* out) {
  __shared__ Stage stage;
  leader_fetches(stage, stage.set_up(127), in);
  out[threadIdx.x] = stage.data[threadIdx.x];  // <- pdl-early-write
}

KERNEL one_thread_fills_the_count(float* out, int pitch) {
  __shared__ Stage stage;
  const unsigned full = stage.set_up(8);
  if (threadIdx.x == 0) {
#pragma unroll 1
    for (int i = 0; i < 8; ++i) stage.data[i * pitch] = i, arrive(full);
    grid_wait();
  } else if (threadIdx.x >= 32) {
    await(full, 0);
    out[threadIdx.x] = stage.data[threadIdx.x];  // <- pdl-early-write
  }
}

KERNEL bytes_are_expected_on_one_path(const char* in, float* out, int k) {
  __shared__ Stage stage;
  const unsigned full = stage.set_up(1);
  if (threadIdx.x == 128 && k == 0) {
    arrive(full);
  } else if (threadIdx.x == 128) {
    expect(full, 512);
    grid_wait();
    fetch(stage.data, in, 512, full);
  } else if (threadIdx.x < 128) {
    await(full, 0);
    out[threadIdx.x] = stage.data[threadIdx.x];  // <- pdl-early-write
  }
}

KERNEL no_bytes_may_be_expected(const char* in, float* out, int rows) {
  __shared__ Stage stage;
  const unsigned full = stage.set_up(1);
  if (threadIdx.x == 128) {
    expect(full, 16 * rows);
    if (rows != 0) grid_wait(), fetch(stage.data, in, 16 * rows, full);
  } else if (threadIdx.x < 128) {
    await(full, 0);
    out[threadIdx.x] = stage.data[threadIdx.x];  // <- pdl-early-write
  }
}

KERNEL the_bytes_expected_are_fetched(const char* in, float* out, int rows) {
  __shared__ Stage stage;
  const unsigned full = stage.set_up(1);
  if (threadIdx.x == 128) {
    expect(full, 16 * rows);
    grid_wait();
    fetch(stage.data, in, 16 * rows, full);
  } else if (threadIdx.x < 128) {
    await(full, 0);
    out[threadIdx.x] = stage.data[threadIdx.x];
  }
}

KERNEL unrolled_loop_runs(const float* in, float* out, int n) {
  if (n < 1) return;
  if (threadIdx.x == 0) grid_wait();
  float sum = 0;
  for (int i = 0; i < n; ++i) __syncthreads(), sum += in[i * 128 + threadIdx.x];
  out[threadIdx.x] = sum;
}

KERNEL unrolled_loop_may_not_run(const float* in, float* out, int n) {
  if (n < 0) return;
  if (threadIdx.x == 0) grid_wait();
  float sum = 0;
  for (int i = 0; i < n; ++i) __syncthreads(), sum += in[i * 128 + threadIdx.x];
  out[threadIdx.x] = sum;  // <- pdl-early-write
}

KERNEL unrolled_loop_runs_at_least_once(float* out, int n) {
  int i = 0;
  do {
    grid_wait();
    out[i] += 1;
  } while (++i < n);
  out[threadIdx.x] = 1;
}

KERNEL both_bounds_are_tested_twice(float* out, int rows, int cols) {
  const int row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x * 16 + threadIdx.x;
  if (row < rows && col < cols) grid_wait();
  if (row < rows && col < cols) out[row * cols + col] = 1;
  if (row < rows) out[row] = 2;  // <- pdl-early-write
}

KERNEL each_half_of_a_warp_waits(float* out) {
  if (threadIdx.x % 16 == 0) grid_wait();
  __syncwarp(0xffffU << (threadIdx.x & 16));
  out[threadIdx.x] = 1;
}

KERNEL table_of_shared_tiles(float* out, int n) {
  __shared__ float even[64], odd[64];
  float* tiles[2] = {even, odd};
  for (int i = 0; i < n; ++i) tiles[i & 1][threadIdx.x] = i;
  grid_wait();
  __syncthreads();
  out[threadIdx.x] = even[threadIdx.x ^ 1] + odd[threadIdx.x ^ 1];
}

KERNEL table_with_a_global_tile(float* out, int n) {
  __shared__ float even[64], odd[64];
  float* tiles[3] = {even, odd, out};
  tiles[n % 3][threadIdx.x] = 1;  // <- pdl-early-write
  grid_wait();
  __syncthreads();
  out[threadIdx.x] = even[threadIdx.x ^ 1] + odd[threadIdx.x ^ 1];
}

KERNEL string_literal(char* out) {
  __shared__ char digits[64];
  digits[threadIdx.x] = "0123456789abcdef"[threadIdx.x % 16];
  grid_wait();
  __syncthreads();
  out[threadIdx.x] = digits[threadIdx.x ^ 1];
}

KERNEL assert_rules_out_an_empty_loop(float* out, int n) {
  assert(n > 0);
  for (int i = 0; i < n; ++i) grid_wait(), out[i] += 1;
  out[threadIdx.x] = 1;
}

// assume: arg0%16=4
KERNEL assert_mends_no_pointer(const float* in, float4* out) {
  assert(reinterpret_cast<size_t>(in) % 16 == 0);
  out[threadIdx.x] = as<const float4>(in)[threadIdx.x];  // <- misaligned-access
}

static __device__ __noinline__ int pick(const int& i) { return i * i; }
static __device__ __noinline__ int with_a_frame(const int& i) { return pick(i + 1) + i; }

KERNEL call_in_a_loop_keeps_the_stack(int* out, int n) {
  int sum = 0;
  for (int i = 0; i < n; ++i) sum += with_a_frame(sum + i);
  grid_wait();
  out[threadIdx.x] = sum;
}
