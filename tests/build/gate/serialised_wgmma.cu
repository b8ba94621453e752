#include <cstdint>

__device__ __forceinline__ void multiply(float (&sums)[4], std::uint64_t descriptor) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "l"(descriptor));
}

// Touches an accumulator between two wgmmas of one group.
__global__ void serialised_wgmma(float* out, std::uint64_t descriptor) {
  float sums[4] = {};
  asm volatile("wgmma.fence.sync.aligned;");
  multiply(sums, descriptor);
  sums[0] *= out[0];
  multiply(sums, descriptor);
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  for (int i = 0; i < 4; ++i) out[i] = sums[i];
}
