// What only sm_100 has.
#include "helpers.cuh"

#define COMMIT(barrier) asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(barrier))

// One elected lane moves its address to a uniform register, whose old value no lane keeps.
KERNEL elected_commit(int trips) {
  extern __shared__ unsigned long long barriers[];
  const unsigned first = shared_address(barriers), mine = first + 8 + threadIdx.x / 32 * 8;
  if (elect()) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(first));
  __syncthreads();
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
    if (elect()) COMMIT(mine);
    __syncwarp();
  }
}

KERNEL elected_commit_after_a_word(int trips) {
  extern __shared__ unsigned long long barriers[];
  const unsigned mine = shared_address(barriers) + 4 + threadIdx.x / 32 * 8;
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
    if (elect()) COMMIT(mine);  // <- misaligned-access
    __syncwarp();
  }
}

// assume: arg0%256=0
KERNEL asynchronous_stores(char* out) {
  asm volatile("st.async.release.gpu.global.u64 [%0], %0;" ::"l"(out) : "memory");  // <- pdl-early-write
  asm volatile("red.async.release.gpu.global.add.u64 [%0], %0;" ::"l"(out + 8) : "memory");  // <- pdl-early-write
  grid_wait();
  asm volatile("st.async.release.gpu.global.u64 [%0], %0;" ::"l"(out + 4) : "memory");  // <- misaligned-access
  asm volatile("red.async.release.gpu.global.add.u64 [%0], %0;" ::"l"(out + 20) : "memory");  // <- misaligned-access
}
