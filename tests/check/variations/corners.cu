// Faults that only a far block, a high thread or one arm of a switch shows, and code that aligns itself.
#include "helpers.cuh"

// assume: arg0%16=0 arg2=129
KERNEL row_from_the_block(const float* x, float4* out, int pitch) {
  const float* row = x + blockIdx.x / 8 * pitch;
  out[threadIdx.x] = *as<float4>(row + blockIdx.x % 8 * 16);  // <- misaligned-access
}

// assume: arg0%16=0
KERNEL rows_far_apart(const float* x, float4* out) {
  out[0] = *as<float4>(x + blockIdx.y / 1000 * 1026);   // <- misaligned-access
  out[1] = *as<float4>(x + threadIdx.x / 512 * 2049);  // <- misaligned-access
  out[2] = *as<float4>(x + threadIdx.y / 8 * 2049);    // <- misaligned-access
  out[3] = *as<float4>(x + blockIdx.y / 1000 * 1028);
}

// assume: arg0%16=0 arg2=8
KERNEL far_blocks_leave(const float* x, float4* out, unsigned blocks) {
  if (blockIdx.x < blocks) out[threadIdx.x] = *as<float4>(x + blockIdx.x / 8 * 129);
}

// assume: arg0%16=0
KERNEL slot_for_each_sm(const float* x, float4* out) {
  unsigned sm;
  asm("mov.u32 %0, %%smid;" : "=r"(sm));
  out[0] = *as<float4>(x + sm * 34);  // <- misaligned-access
  out[1] = *as<float4>(x + sm * 32);
}

INLINE int offset_of(int kind, int third) {
  switch (kind) {
    case 0: return 16;
    case 1: return 48;
    case 2: return third;
    case 3: return 160;
    case 4: return 256;
    default: return 0;
  }
}

// assume: arg0%16=0
KERNEL one_arm(const char* x, uint4* out, int kind) {
  out[0] = *as<uint4>(x + offset_of(kind, 72));  // <- misaligned-access
}

// assume: arg0%16=0 arg2=3
KERNEL another_arm(const char* x, uint4* out, int kind) { out[0] = *as<uint4>(x + offset_of(kind, 72)); }

// assume: arg0%16=0
KERNEL arms_for_threads(const float* x, float4* out) {
  const float* mine = x + threadIdx.x;
  switch (threadIdx.x % 8) {
    case 0: out[0] = *as<float4>(mine); break;
    case 1: case 5: out[3] = *as<float4>(mine + 3); out[9].x = 1; break;
    case 2: case 6: out[5] = *as<float4>(mine + 2); out[10].y = 2; break;
    case 3: out[2] = *as<float4>(mine + 1); out[11].z = 3; break;
    case 7: out[7] = *as<float4>(mine + 5); out[12].w = 4; break;
    default: break;
  }
}

// assume: arg0%16=0
KERNEL arms_that_share_a_label(const float* x, float4* out) {
  const float* mine = x + threadIdx.x;
#pragma unroll 1
  for (int trip = 0; trip < 2; ++trip) {
    switch (threadIdx.x) {
      case 0: case 4: case 8: out[0] = *as<float4>(mine); break;
      case 1: case 5: case 9: out[3].x = __sinf(as<float4>(mine + 3)->x); break;
      case 2: case 10: atomicAdd(&out[4].x, as<float2>(mine + 2)->x); break;
      case 3: *as<float4>(mine + 1) = out[1]; break;
      case 6: *as<float2>(mine + 4) = {}; break;
      case 7: *as<double>(mine + 6) = 1; break;  // <- misaligned-access
      case 11: atomicAdd(as<unsigned long long>(mine + 1), 1); break;
      default: break;
    }
  }
}

// assume: arg0%4=0 arg2=1001
KERNEL steps_back(const float* x, float* out, int n) {
  x += blockIdx.x * n;
  const int shift = (size_t)x % 16 / 4;
  float sum = 0;
  if (shift > 0) {
    x -= shift;
    if ((int)threadIdx.x >= shift) sum = x[threadIdx.x];
    n += shift - blockDim.x;
    x += 256;
  }
  for (int i = threadIdx.x; i * 4 < n; i += 256) {
    const float4 v = as<float4>(x)[i];
    sum += v.x * v.y + v.z * v.w;
  }
  out[threadIdx.x] = sum;
}

// assume: arg0%4=0
KERNEL peels_a_head(float* x, int n) {
  const int head = min(n, (int)((16 - (size_t)x % 16) % 16 / 4));
  for (int i = threadIdx.x; i < (n - head) / 4; i += 256) as<float4>(x + head)[i] = {};
}

// assume: arg0%4=0 arg1%4=0
KERNEL peels_both(char* to, const char* from, int n) {
  if (((size_t)to ^ (size_t)from) & 15) return;
  for (int i = (-(size_t)to & 15) + 16 * threadIdx.x; i + 16 <= n; i += 4096) *as<uint4>(to + i) = *as<uint4>(from + i);
}

// assume: arg0%4=0
KERNEL peels_too_little(char* x, int n) {
  *as<uint4>(x + (-(size_t)x & 7) + 16 * threadIdx.x) = make_uint4(n, 1, 2, 3);  // <- misaligned-access
}

struct Pointers {
  const float4* p[4];
};

// assume: arg0[0]%16=0 arg0[8]%16=0 arg0[16]%16=8 arg0[24]%16=0
KERNEL array_of_pointers(const __grid_constant__ Pointers all, float4* out) {
  out[0] = all.p[blockIdx.x & 3][threadIdx.x];  // <- misaligned-access
  out[1] = all.p[blockIdx.y & 1][threadIdx.x];
}

// assume: arg0%16=0 arg2%8=4 arg3%32=0
KERNEL signed_halves(const float* x, float4* out, int odd, int even) {
  out[0] = *as<float4>(x + odd / 2);  // <- misaligned-access
  out[1] = *as<float4>(x + even / 8);
}

#define COPY_SOME(to, from, bytes) \
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes))

// assume: arg0%16=0 arg1=200 arg2=208
KERNEL copies_of_a_tail(const char* x, int odd, int even, int n) {
  __shared__ uint4 tile[256];
  const int column = threadIdx.x % 8 * 16, row = threadIdx.x / 8, bytes = max(0, min(16, n - column));
  COPY_SOME(tile + threadIdx.x, x + row * odd + column, bytes);  // <- misaligned-access
  COPY_SOME(tile + threadIdx.x, x + row * even + column, bytes);
  COPY_SOME(tile + threadIdx.x, x + column + 8, bytes);          // <- misaligned-access
  COPY_SOME(tile + threadIdx.x, x + threadIdx.x % 16, bytes);    // <- misaligned-access
  COPY_SOME(tile + threadIdx.x, x + column, column < n ? 16 : 0);
  COPY_SOME(tile + threadIdx.x, x + column, 12);
}
