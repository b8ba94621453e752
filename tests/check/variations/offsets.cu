// Offsets that wrap in 32 bits, and look-alikes that do not.
#include "helpers.cuh"

// assume: arg1=1000000000
KERNEL three_to_a_point(float* xyz, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) xyz[3 * i] = 0;  // <- offset-overflow
}

// assume: arg1=700000000
KERNEL three_to_a_point_that_fit(float* xyz, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) xyz[3 * i] = 0;
}

KERNEL nothing_stated(float* out, int pitch) { out[blockIdx.x * pitch] = 0; }

// assume: arg1=8960
KERNEL nothing_bounds_the_block(float* out, int pitch) { out[blockIdx.x * pitch] = 0; }

// assume: arg1=8960 grid.x=262144
KERNEL unsigned_fits(float* out, unsigned pitch) { out[blockIdx.x * pitch] = 0; }

// assume: arg1=8960 grid.x=524288
KERNEL unsigned_wraps(float* out, unsigned pitch) {
  out[blockIdx.x * pitch] = 0;  // <- offset-overflow
}

// assume: arg1=8960 grid.x=524288
KERNEL unsigned_bytes_wrap(char* out, unsigned pitch) {
  out[blockIdx.x * pitch + threadIdx.x] = 0;  // <- offset-overflow
}

// assume: arg1=8960 grid.x=524288
KERNEL wide_pitch(char* out, size_t pitch) { out[blockIdx.x * pitch + threadIdx.x] = 0; }

// assume: arg1=3 arg2=5 grid.x=2000000000
KERNEL wide_all_the_way(float* out, long long first, long long pitch) { out[(first + blockIdx.x * 1024LL + threadIdx.x) * pitch] = 0; }

// assume: arg1<=131072 arg2<=65536
KERNEL rows_in_a_loop(float* out, int rows, unsigned columns) {
#pragma unroll 1
  for (int row = 0; row < rows; ++row) {
    out[row * columns + threadIdx.x] = 0;  // <- offset-overflow
  }
}

// assume: arg1<=30000 arg2<=65536
KERNEL rows_in_a_loop_that_fit(float* out, int rows, int columns) {
  for (int row = 0; row < rows; ++row) out[row * columns + int(threadIdx.x)] = 0;
}

// assume: arg1=2147483000
KERNEL stride_to_the_edge(float* out, int n) {
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 256) out[i] = 0;
}

// assume: arg1=64 arg2=32768 arg3=2048
KERNEL batch_of_heads(short* out, int batches, int rows, int width) {
  const int batch = blockIdx.y, row = blockIdx.x;
  if (batch >= batches || row >= rows) return;
  out[(batch * rows + row) * width] = 0;  // <- offset-overflow
}

// assume: arg1=1000 grid.x=2000000
KERNEL hashed(float* table, unsigned size) {
  table[blockIdx.x * 2654435761U % size] = 0;
  table[blockIdx.x * 2654435761U >> 20] = 1;
  table[blockIdx.x * 40503 & 1023] = 2;
  table[static_cast<short>(blockIdx.x)] = 3;
}

// assume: arg1=3000000000 grid.x=11718750
BOUNDED(256) reversed_past_the_sign_bit(char* out, unsigned n) {
  const unsigned i = blockIdx.x * 256 + threadIdx.x;
  if (i >= n) return;
  out[n - 1 - i] = 0;
  out[n - (i & ~3U)] = 1;
}

// assume: arg2=100000000 grid.x=100
KERNEL bound_by_data_with_a_cap(float* out, const int* rows, int pitch) {
  const int row = blockIdx.x;
  if (row < min(rows[0], 20)) out[row * pitch] = 0;
}

// assume: arg2=100000000 grid.x=100
KERNEL bound_by_data_with_too_high_a_cap(float* out, const int* rows, int pitch) {
  const int row = blockIdx.x;
  if (row < min(rows[0], 30)) out[row * pitch] = 0;  // <- offset-overflow
}
