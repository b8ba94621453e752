// Races in shared memory, and look-alikes that are none.
#include "helpers.cuh"

KERNEL reversed(float* data) {
  __shared__ float s[64];
  s[threadIdx.x] = data[threadIdx.x];  // <- shared-race
  data[threadIdx.x] = s[63 - threadIdx.x];
}

KERNEL one_warp(float* data) {
  __shared__ float s[32];
  s[threadIdx.x] = data[threadIdx.x];
  __syncwarp();
  data[threadIdx.x] = s[(threadIdx.x + 1) % 32];
}

KERNEL one_warp_by_lane(short* data) {
  __shared__ short s[32];
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  __syncthreads();
  s[lane] = data[threadIdx.x];
  __syncwarp();
  data[threadIdx.x] = s[lane ^ 1];
}

KERNEL one_warp_carries_a_total(int* data, int n) {
  __shared__ int total;
  for (int i = 0; i < n; ++i) {
    if (threadIdx.x == 31) total = data[i];
    __syncthreads();
    data[n + threadIdx.x] += total;
  }
}

BOUNDED(128) next_trip(const float* in, float* out, int n) {
  __shared__ float s[128];
  float sum = 0;
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    s[threadIdx.x] = in[i * 128 + threadIdx.x];  // <- shared-race
    __syncthreads();
    sum += s[127 - threadIdx.x];
  }
  out[threadIdx.x] = sum;
}

BOUNDED(128) buffers_alternate(const float* in, float* out, int n) {
  __shared__ float s[2][128];
  float sum = 0;
  for (int i = 0; i < n; ++i) {
    s[i & 1][threadIdx.x] = in[i * 128 + threadIdx.x];
    __syncthreads();
    sum += s[i & 1][127 - threadIdx.x];
  }
  out[threadIdx.x] = sum;
}

BOUNDED(128) last_fetch_is_never_used(const float* in, float* out, int n) {
  __shared__ float s[2][128];
  s[0][threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  float next = s[0][127 - threadIdx.x], sum = 0;
#pragma unroll 1
  for (int i = 1; i <= n; ++i) {
    sum += next;
    s[i & 1][threadIdx.x] = in[i * 128 + threadIdx.x];
    __syncthreads();
    next = s[i & 1][127 - threadIdx.x];
  }
  if (n < 1) return;
  s[0][threadIdx.x] = s[1][threadIdx.x] = sum;
  __syncthreads();
  out[threadIdx.x] = s[0][0] + s[1][1];
}

BOUNDED(128) last_read_is_used(const float* in, float* out, int n) {
  __shared__ float s[2][128];
  float sum = 0;
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    s[i & 1][threadIdx.x] = in[i * 128 + threadIdx.x];
    __syncthreads();
    sum += s[i & 1][127 - threadIdx.x];
  }
  s[0][threadIdx.x] = sum;  // <- shared-race
  __syncthreads();
  out[threadIdx.x] = s[0][0];
}

KERNEL tiles_without_the_second_barrier(const float* a, float* out, int k) {
  __shared__ float tile[16][16];
  float sum = 0;
#pragma unroll 1
  for (int at = 0; at < k; at += 16) {
    tile[threadIdx.y][threadIdx.x] = a[threadIdx.y * k + at + threadIdx.x];  // <- shared-race
    __syncthreads();
    for (const auto& row : tile) sum += row[threadIdx.x];
  }
  out[threadIdx.y * 16 + threadIdx.x] = sum;
}

KERNEL transposed(float* data) {
  __shared__ float tile[32][33];
  for (int y = threadIdx.y; y < 32; y += 8) tile[y][threadIdx.x] = data[y * 32 + threadIdx.x];
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8) data[y * 32 + threadIdx.x] = tile[threadIdx.x][y];
}

KERNEL tree_without_barriers(float* data) {
  extern __shared__ float dynamic[];
  dynamic[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
#pragma unroll 1
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) dynamic[threadIdx.x] += dynamic[threadIdx.x + half];  // <- shared-race
    __syncwarp();
  }
  data[0] = dynamic[0];
}

BOUNDED(256) after_a_branch_on_data(float* data) {
  __shared__ float total;
  float x = data[threadIdx.x];
  while (x > 1) x = sinf(x) / data[1];
  __syncthreads();
  if (threadIdx.x == 0) total = x;  // <- shared-race
  __syncwarp();
  data[threadIdx.x] = total;
}

BOUNDED(256) arrays_of_a_size_that_the_host_checks(const int* in, int* out, unsigned experts) {
  __shared__ int counts[32], starts[32];
  if (threadIdx.x < experts) counts[threadIdx.x] = in[threadIdx.x];
  if (threadIdx.x < experts) starts[threadIdx.x] = 0;
  __syncthreads();
  out[threadIdx.x] = counts[threadIdx.x % 32] + starts[threadIdx.x % 32];
}

BOUNDED(64) rows_of_a_length_that_the_host_checks(float* data, int length) {
  __shared__ float rows[128][17];
  for (int i = 0; i < 17; ++i) rows[threadIdx.x][i] = 0;
#pragma unroll 1
  for (int i = 0; i < length; ++i) rows[threadIdx.x][i] = data[i];
  __syncthreads();
  data[threadIdx.x] = rows[63 - threadIdx.x][0];
}

BOUNDED(128) filled_and_summed(float* data, int n) {
  extern __shared__ float dynamic[];
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 128) dynamic[i] = data[i];  // <- shared-race
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += dynamic[i];
  data[threadIdx.x] = sum;
}

BOUNDED(64) half_is_written_back(float* data) {
  __shared__ float s[64];
  s[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  float value;
  if (threadIdx.x < 32) {
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(value) : "r"(shared_address(s + threadIdx.x)));
  } else {
    value = -s[threadIdx.x - 32];
  }
  asm volatile("st.shared.f32 [%0], %1;" ::"r"(shared_address(s + threadIdx.x)), "f"(value) : "memory");
  __syncthreads();
  data[threadIdx.x] = s[63 - threadIdx.x];
}

BOUNDED(64) maximum_without_a_barrier(int* data) {
  __shared__ int s[64];
  s[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  s[threadIdx.x] = max(s[threadIdx.x], s[threadIdx.x ^ 32]);  // <- shared-race
  __syncthreads();
  data[threadIdx.x] = s[63 - threadIdx.x];
}

BOUNDED(256) atomics_one_value_and_data(const int* in, int* out) {
  __shared__ int count, found, bins[256];
  count = found = 0;
  __syncthreads();
  atomicAdd(&count, 1);
  if (in[threadIdx.x] == 7) found = threadIdx.x;
  bins[in[threadIdx.x]] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = count + found + bins[threadIdx.x];
}

BOUNDED(64) handed_over_by_a_flag(int* data) {
  __shared__ volatile int ready;
  __shared__ int value;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x == 32) {
    value = data[0];
    __threadfence_block();
    ready = 1;
  }
  while (!ready) {
  }
  __threadfence_block();
  data[threadIdx.x] = value;
}

BOUNDED(128) halves_with_barriers_of_their_own(float* data) {
  __shared__ float s[128], t[128];
  s[threadIdx.x] = data[threadIdx.x];
  t[threadIdx.x] = data[128 + threadIdx.x];  // <- shared-race
  asm volatile("bar.sync %0, 64;" ::"r"(1 + threadIdx.x / 64) : "memory");
  data[threadIdx.x] = s[threadIdx.x ^ 32] + t[threadIdx.x ^ 64];
}

BOUNDED(128) halo_after_the_barrier(const float* in, float* out, int n) {
  __shared__ float s[128 + 1];
  const int i = blockIdx.x * 128 + threadIdx.x;
  if (i >= n) return;
  s[threadIdx.x] = in[i];
  __syncthreads();
  if (threadIdx.x == 0) s[128] = in[i + 128];  // <- shared-race
  out[i] = s[threadIdx.x + 1];
}

BOUNDED(128) ranked_as_cooperative_groups_do(const float* in, float* out) {
  __shared__ float s[128];
  s[threadIdx.x] = in[(threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x];  // <- shared-race
  out[threadIdx.x] = s[threadIdx.x ^ 64];
}

BOUNDED(256) ranked_with_a_row_for_each_warp(const float* in, float* out) {
  __shared__ float s[8][32];
  const unsigned rank = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  s[threadIdx.y][threadIdx.x] = in[rank];
  __syncwarp();
  out[rank] = s[threadIdx.y][(threadIdx.x + 1) % 32];
}
