// Asynchronous copies and tensor cores: what must be waited for, and what must be fenced.
#include "helpers.cuh"

#define COPY(to, from) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory")
#define COMMIT() asm volatile("cp.async.commit_group;" ::: "memory")
#define WAIT(left) asm volatile("cp.async.wait_group " #left ";" ::: "memory")
#define FENCE() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define STORE(to, from) asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512; cp.async.bulk.commit_group;" ::"l"(to), "r"(shared_address(from)) : "memory")
#define STORE_BOX(map, from) asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {0}], [%1]; cp.async.bulk.commit_group;" ::"l"(map), "r"(shared_address(from)) : "memory")
#define WAIT_READ(left) asm volatile("cp.async.bulk.wait_group.read " #left ";" ::: "memory")
#if __CUDA_ARCH__ == 900
#define MULTIPLY(d, tile) asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1, 1, 1, 0; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w) : "r"(threadIdx.x), "l"(descriptor(tile)) : "memory")
#else
#define MULTIPLY(d, tile) if (threadIdx.x == 0) asm volatile("tcgen05.mma.cta_group::1.kind::f16 [%0], [%0], %1, %0, 0;" ::"r"(blockIdx.x), "l"(descriptor(tile)) : "memory")
#endif

INLINE unsigned long long descriptor(const void* tile) { return (shared_address(tile) & 0x3ffff) >> 4 | 8ULL << 16 | 8ULL << 32; }

#define RING(name, left, barrier, use)                                     \
  BOUNDED(128) name(const float4* in, float* out, int n) {                 \
    __shared__ float4 ring[3][128];                                        \
    float sum = 0;                                                         \
    for (int i = 0; i < 2; ++i) {                                          \
      COPY(&ring[i][threadIdx.x], in + 128 * i + threadIdx.x);             \
      COMMIT();                                                            \
    }                                                                      \
    _Pragma("unroll 1") for (int i = 0; i < n; ++i) {                      \
      WAIT(left);                                                          \
      barrier;                                                             \
      if (i + 2 < n) COPY(&ring[(i + 2) % 3][threadIdx.x], in + 128 * (i + 2) + threadIdx.x); \
      COMMIT();                                                            \
      sum += ring[i % 3][use].x;                                           \
    }                                                                      \
    out[threadIdx.x] = sum;                                                \
  }

RING(ring, 1, __syncthreads(), 127 - threadIdx.x)
RING(ring_of_its_own, 1, , threadIdx.x)
RING(ring_one_short, 2, __syncthreads(), 127 - threadIdx.x)  // <- async-not-waited
RING(ring_without_a_barrier, 1, , 127 - threadIdx.x)  // <- async-not-waited

BOUNDED(128) barrier_before_the_wait(const float4* in, float* out) {
  __shared__ float4 tile[128];
  COPY(&tile[threadIdx.x], in + threadIdx.x);
  COMMIT();
  __syncthreads();
  WAIT(0);
  out[threadIdx.x] = tile[127 - threadIdx.x].x;  // <- async-not-waited
}

BOUNDED(128) told_by_an_mbarrier(const float4* in, float* out) {
  __shared__ float4 tile[128];
  __shared__ unsigned long long full;
  if (threadIdx.x == 0) init(shared_address(&full), 128);
  __syncthreads();
  COPY(&tile[threadIdx.x], in + threadIdx.x);
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&full)) : "memory");
  await(shared_address(&full), 0);
  __syncthreads();
  out[threadIdx.x] = tile[127 - threadIdx.x].x;
}

BOUNDED(128) stores_alternate(float* out, int n) {
  __shared__ alignas(128) float tiles[2][128];
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    if (threadIdx.x == 0) WAIT_READ(1);
    __syncthreads();
    tiles[i & 1][threadIdx.x] = i;
    FENCE();
    __syncthreads();
    if (threadIdx.x == 0) STORE(out + 128 * i, tiles[i & 1]);
  }
}

BOUNDED(128) store_left_in_flight(const char* map, int n) {
  __shared__ alignas(128) float tile[128];
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    if (threadIdx.x == 0) WAIT_READ(1);
    __syncthreads();
    tile[threadIdx.x] = i;  // <- async-not-waited
    FENCE();
    __syncthreads();
    if (threadIdx.x == 0) STORE_BOX(map, tile);
  }
}

BOUNDED(128) one_path_skips_the_fence(const char* map, const float* in, bool whole) {
  __shared__ alignas(128) float tile[128];
  tile[threadIdx.x] = in[threadIdx.x];
  if (whole) FENCE();
  __syncthreads();
  if (threadIdx.x == 0) STORE_BOX(map, tile);  // <- missing-proxy-fence
}

BOUNDED(128) fenced_by_the_issuing_thread(float* out) {
  __shared__ alignas(128) float tile[128];
  tile[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  if (threadIdx.x != 0) return;
  FENCE();
  STORE(out, tile);
}

BOUNDED(128) operand_without_a_fence(float4* data) {
  __shared__ alignas(128) float tile[128];
  float4 d = data[threadIdx.x];
  tile[threadIdx.x] = d.x;
  __syncthreads();
  MULTIPLY(d, tile);  // <- missing-proxy-fence
  data[threadIdx.x] = d;
}

BOUNDED(128) operand_in_flight(float4* data) {
  __shared__ alignas(128) float4 tile[128];
  float4 d = data[threadIdx.x];
  COPY(&tile[threadIdx.x], data + threadIdx.x);
  COMMIT();
  FENCE();
  __syncthreads();
  MULTIPLY(d, tile);  // <- async-not-waited
  data[threadIdx.x] = d;
}

BOUNDED(128) scales_beside_the_operand(float4* data) {
  __shared__ alignas(128) float tile[128], scales[128];
  float4 d = data[threadIdx.x];
  tile[threadIdx.x] = d.x;
  FENCE();
  scales[threadIdx.x] = d.y;
  __syncthreads();
  MULTIPLY(d, tile);
  d.x *= scales[127 - threadIdx.x];
  data[threadIdx.x] = d;
}

BOUNDED(128) operand_that_tma_filled(float4* data) {
  __shared__ alignas(128) float tile[128];
  __shared__ unsigned long long full;
  float4 d = data[threadIdx.x];
  if (threadIdx.x == 0) init(shared_address(&full), 1);
  tile[threadIdx.x] = d.x;
  __syncthreads();
  d.y = tile[127 - threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 96) {
    expect(shared_address(&full), 512);
    fetch(tile, data, 512, shared_address(&full));
  }
  await(shared_address(&full), 0);
  MULTIPLY(d, tile);
  data[threadIdx.x] = d;
}

BOUNDED(128) ring_that_skips_its_last_commits(const float4* in, float* out, int n) {
  __shared__ float4 ring[3][128];
  float sum = 0;
  for (int i = 0; i < 2; ++i) {
    COPY(&ring[i][threadIdx.x], in + 128 * i + threadIdx.x);
    COMMIT();
  }
#pragma unroll 4
  for (int i = 0; i < n; ++i) {
    WAIT(1);
    __syncthreads();
    if (i + 2 < n) {
      COPY(&ring[(i + 2) % 3][threadIdx.x], in + 128 * (i + 2) + threadIdx.x);
      COMMIT();
    }
    sum += ring[i % 3][127 - threadIdx.x].x;  // <- async-not-waited
  }
  out[threadIdx.x] = sum;
}

BOUNDED(128) mbarrier_that_nobody_waits_for(const float4* in, float* out) {
  __shared__ float4 tile[128];
  __shared__ unsigned long long landed;
  if (threadIdx.x == 0) init(shared_address(&landed), 128);
  __syncthreads();
  COPY(&tile[threadIdx.x], in + threadIdx.x);
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&landed)) : "memory");
  __syncthreads();
  out[threadIdx.x] = tile[127 - threadIdx.x].x;  // <- async-not-waited
}
