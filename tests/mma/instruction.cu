// The block-scaled MMA on known codes: the real one on SM120, and its emulation on Hopper.
#include "example.cuh"
#include "kernels/gemm/sm120/scaled_mma.cuh"
#include "v8.hpp"

namespace {

template <int Block>
__global__ void multiply(const v8::Registers* registers, float* sums) {
  const v8::Registers mine = registers[threadIdx.x];
  float d[4] = {1, 1, 1, 1};
  plumb::detail::sm120::scaled_mma<Block>(d, mine.a, mine.b, mine.scales_a, mine.scales_b);
  for (int i = 0; i < 4; ++i) sums[4 * threadIdx.x + i] = d[i];
}

template <int Block>
void check() {
  std::vector<v8::Registers> registers;
  std::vector<float> expected;
  for (int lane = 0; lane < 32; ++lane) {
    // Whatever the instruction should ignore is NaN.
    v8::Registers& mine = registers.emplace_back(v8::registers_of(Block, lane));
    const std::uint32_t unused_bytes = Block == 32 ? 0xFFFF0000 : 0;
    mine.scales_a |= lane % 4 < 2 ? unused_bytes : ~0U;
    mine.scales_b |= lane % 4 < 1 ? unused_bytes : ~0U;
    for (int i = 0; i < 4; ++i) expected.push_back(static_cast<float>(1 + v8::sum_of(Block, lane, i)));
  }
  const example::DeviceArray<v8::Registers> input(registers);
  const example::DeviceArray<float> sums(std::vector<float>(expected.size()));
  multiply<Block><<<1, 32>>>(input.data(), sums.data());
  example::expect_equal(sums.read(), expected, Block == 16 ? "NVFP4" : "MXFP4");
}

}  // namespace

int main() {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  return example::run(major == 12 ? example::Needs::sm_80_or_later : example::Needs::sm_90a, [] {
    check<16>();
    check<32>();
  });
}
