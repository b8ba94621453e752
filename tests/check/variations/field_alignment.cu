// Alignment faults as they are written in the field, with the toolkit's own types. Each is followed by its repair.
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#include "helpers.cuh"

extern __shared__ __align__(16) char arena[];


KERNEL padded_tile(const float* in, float4* out) {
  __shared__ __align__(16) float tile[32][33];
  for (int y = threadIdx.y; y < 32; y += 8) tile[y][threadIdx.x] = in[y * 32 + threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = *as<float4>(&tile[threadIdx.x][threadIdx.y * 4]);  // <- misaligned-access
}

KERNEL padded_tile_fixed(const float* in, float4* out) {
  __shared__ __align__(16) float tile[32][36];
  for (int y = threadIdx.y; y < 32; y += 8) tile[y][threadIdx.x] = in[y * 32 + threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = *as<float4>(&tile[threadIdx.x][threadIdx.y * 4]);
}

// assume: arg2=37
KERNEL doubles_after_ints(const double* in, double* /*out*/, int count) {
  double* sums = as<double>(as<int>(arena) + count);
  sums[threadIdx.x] = in[threadIdx.x];  // <- misaligned-access
}

// assume: arg2=37
KERNEL doubles_after_ints_fixed(const double* in, double* /*out*/, int count) {
  double* sums = as<double>(arena + (count * sizeof(int) + 7) / 8 * 8);
  sums[threadIdx.x] = in[threadIdx.x];
}

// assume: arg0%256=0 arg2=4097
KERNEL half_pairs(const __half* in, float* out, int hidden) {
  const __half2* row = as<const __half2>(in + size_t(blockIdx.x) * hidden);
  float sum = 0;
  for (int i = threadIdx.x; i < hidden / 2; i += blockDim.x) {
    sum += *as<const float>(row + i);  // <- misaligned-access
  }
  out[threadIdx.x] = sum;
}

// assume: arg0%256=0 arg2=4097
KERNEL half_pairs_fixed(const __half* in, float* out, int hidden) {
  const __half* row = in + size_t(blockIdx.x) * hidden;
  const int head = size_t(row) % 4 / 2;
  float sum = 0;
  for (int i = threadIdx.x; i < (hidden - head) / 2; i += blockDim.x) sum += as<const float>(row + head)[i];
  out[threadIdx.x] = sum;
}

// assume: arg0%256=0 arg2=1001
KERNEL tail_from_the_end(const float* in, float4* out, int n) {
  out[threadIdx.x] = *as<const float4>(in + n - 4 * (threadIdx.x + 1));  // <- misaligned-access
}

// assume: arg0%256=0 arg2=1001
KERNEL tail_from_the_end_fixed(const float* in, float4* out, int n) {
  out[threadIdx.x] = *as<const float4>(in + (n & ~3) - 4 * (threadIdx.x + 1));
}

// assume: arg0%256=0 arg1%256=4
KERNEL tests_one_pointer(const float* in, float* out) {
  if (size_t(in) % 16 == 0) {
    as<float4>(out)[threadIdx.x] = as<const float4>(in)[threadIdx.x];  // <- misaligned-access
  } else {
    out[threadIdx.x] = in[threadIdx.x];
  }
}

// assume: arg0%256=0 arg1%256=4
KERNEL tests_both_pointers(const float* in, float* out) {
  if ((size_t(in) | size_t(out)) % 16 == 0) {
    as<float4>(out)[threadIdx.x] = as<const float4>(in)[threadIdx.x];
  } else {
    out[threadIdx.x] = in[threadIdx.x];
  }
}

KERNEL odd_stage(const int4* in, int steps) {
  for (int step = 0; step < steps; ++step) {
    char* stage = arena + step % 3 * 2056;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(stage + 16 * threadIdx.x)), "l"(in + step));  // <- misaligned-access
  }
}

KERNEL odd_stage_fixed(const int4* in, int steps) {
  for (int step = 0; step < steps; ++step)
    __pipeline_memcpy_async(arena + step % 3 * 2064 + 16 * threadIdx.x, in + step, 16);
}

KERNEL toggled_buffer(float4* out, int steps) {
  int offset = 0;
  for (int step = 0; step < steps; ++step, offset ^= 1028) {
    out[step] = *as<float4>(arena + offset + 16 * threadIdx.x);  // <- misaligned-access
    __syncthreads();
  }
}

KERNEL toggled_buffer_fixed(float4* out, int steps) {
  int offset = 0;
  for (int step = 0; step < steps; ++step, offset ^= 1040) {
    out[step] = *as<float4>(arena + offset + 16 * threadIdx.x);
    __syncthreads();
  }
}

INLINE unsigned load_matrix(const void* row) {
  unsigned a, b, c, d;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(shared_address(row)));
  return a ^ b ^ c ^ d;
}

KERNEL swizzled_elements(unsigned* out) {
  const int row = threadIdx.x % 16, column = threadIdx.x / 16 * 8;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(out[threadIdx.x]) : "r"(shared_address(as<__half>(arena) + row * 64 + (column ^ row % 8))));  // <- misaligned-access
}

KERNEL swizzled_chunks(unsigned* out) {
  const int row = threadIdx.x % 16, column = threadIdx.x / 16 * 8;
  out[threadIdx.x] = load_matrix(as<__half>(arena) + row * 64 + (column ^ row % 8 * 8));
}

// assume: arg0%256=0
KERNEL rgb_as_words(const unsigned char* image, unsigned* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = *as<const unsigned>(image + 3 * i);  // <- misaligned-access
}

// assume: arg0%256=0
KERNEL rgb_as_words_fixed(const unsigned char* image, unsigned* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && i % 4 == 0) out[i] = *as<const unsigned>(image + 3 * i);
}

// assume: arg0%256=0
KERNEL quantised_blocks(const char* blocks, int* out) {
  out[threadIdx.x] = as<const int>(blocks + 18 * blockIdx.x + 2)[threadIdx.x % 4];  // <- misaligned-access
}

// assume: arg0%256=0
KERNEL quantised_blocks_fixed(const char* blocks, int* out) {
  out[threadIdx.x] = as<const short>(blocks + 18 * blockIdx.x + 2)[threadIdx.x % 8];
}

// assume: arg0%256=0
KERNEL half_through_a_word(__half* sums, int i) {
  atomicCAS(as<unsigned>(sums + threadIdx.x), 0, i);  // <- misaligned-access
}

// assume: arg0%256=0
KERNEL half_through_a_word_fixed(__half* sums, int i) {
  char* at = as<char>(sums + threadIdx.x);
  atomicCAS(as<unsigned>(at - (size_t(at) & 2)), 0, i);
}

// assume: arg0%256=0 arg2=1000
KERNEL split_unevenly(const float* in, float4* out, int n) {
  const int chunk = (n + 6) / 7;
  out[threadIdx.x] = as<const float4>(in + min(blockIdx.y * chunk, n))[threadIdx.x];  // <- misaligned-access
}

// assume: arg0%256=0 arg2=1000
KERNEL split_unevenly_fixed(const float* in, float4* out, int n) {
  const int chunk = ((n + 6) / 7 + 3) / 4 * 4;
  out[threadIdx.x] = as<const float4>(in + min(blockIdx.y * chunk, n))[threadIdx.x];
}

KERNEL only_the_last_warp(float2* out) {
  const int warp = threadIdx.x / 32;
  if (warp == 7) out[threadIdx.x] = *as<float2>(arena + 132 * warp + 8 * threadIdx.x);  // <- misaligned-access
}

KERNEL only_even_warps(float2* out) {
  const int warp = threadIdx.x / 32;
  if (warp == 6 || warp == 2) out[threadIdx.x] = *as<float2>(arena + 132 * warp + 8 * threadIdx.x);
}

__constant__ __align__(16) float taps[64];

KERNEL constant_pairs(double* out) {
  out[threadIdx.x] = *as<double>(taps + 1 + 2 * blockIdx.x);  // <- misaligned-access
}

KERNEL constant_pairs_fixed(double* out) { out[threadIdx.x] = *as<double>(taps + 2 + 2 * blockIdx.x); }

__device__ __noinline__ void fill(float* to, float x) {
  *as<float4>(to) = make_float4(x, x, x, x);  // <- misaligned-access
}

KERNEL local_window(float* out, int i) {
  alignas(16) float window[12] = {};
  fill(window + 2, out[0]);
  out[1] = window[i];
}

__device__ __noinline__ void fill_again(float* to, float x) { *as<float4>(to) = make_float4(x, x, x, x); }

KERNEL local_window_fixed(float* out, int i) {
  alignas(16) float window[12] = {};
  fill_again(window + 4, out[0]);
  out[1] = window[i];
}

// assume: arg0%256=0 arg2=6
KERNEL heads(const __half* q, int4* out, int head_size, int heads) {
  const int token = blockIdx.x / heads, head = blockIdx.x % heads;
  out[threadIdx.x] = as<const int4>(q + (token * heads + head) * head_size)[threadIdx.x];  // <- misaligned-access
}

// assume: arg0%256=0 arg2=72
KERNEL heads_fixed(const __half* q, int4* out, int head_size, int heads) {
  const int token = blockIdx.x / heads, head = blockIdx.x % heads;
  out[threadIdx.x] = as<const int4>(q + (token * heads + head) * head_size)[threadIdx.x];
}

KERNEL late_in_a_loop(float4* out, int n) {
  for (int i = 0; i < n; ++i) out[i] = *as<float4>(arena + 16 * i + 4 * (i / 32));  // <- misaligned-access
}

KERNEL late_in_a_loop_fixed(float4* out, int n) {
  for (int i = 0; i < n; ++i) out[i] = *as<float4>(arena + 16 * i + 16 * (i / 32));
}
