// The sizes of bulk operations, slices of a cluster, and the rows of matrices.
#include "helpers.cuh"

#define PREFETCH(from, bytes) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes))
#define STORE(to, from, bytes) \
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(shared_address(from)), "r"(bytes))

// assume: arg0%16=0 arg1=250 arg2=252
KERNEL sizes(char* x, int odd, int even) {
  __shared__ uint4 tile[256];
  PREFETCH(x, 4 * odd);     // <- misaligned-access
  STORE(x, tile, 4 * odd);  // <- misaligned-access
  PREFETCH(x, 4 * even);
  STORE(x, tile, 4 * even);
}

// assume: arg0%16=0 arg1=250
KERNEL rounded_sizes(char* x, unsigned n) {
  __shared__ uint4 tile[256];
  STORE(x, tile, n & ~15);
  STORE(x, tile, (n + 15) / 16 * 16);
  STORE(x, tile, n / 4 * 16);
  STORE(x, tile, (int)n / 16 * 16);
}

// assume: arg0%16=0
KERNEL slice_for_each_rank(char* x) {
  __shared__ uint4 tile[256];
  unsigned rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  STORE(x + rank * 1032, tile, 1024);  // <- misaligned-access
  STORE(x + rank * 1024, tile, 1024);
}

#if __CUDA_ARCH__ >= 1000
// Only the first 16 or 8 lanes give a row.
KERNEL rows_of_bytes(int* out) {
  __shared__ alignas(16) char tile[4096];
  const unsigned lane = threadIdx.x % 32;
  asm volatile("stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%0], {%1};" ::"r"(
                   shared_address(tile + lane / 8 * 8 + lane % 8 * 32)),
               "r"(lane));
  asm volatile("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%0, %1}, [%2];"
               : "=r"(out[0]), "=r"(out[1])
               : "r"(shared_address(tile + lane / 16 * 8 + lane % 16 * 32)));
}
#endif
