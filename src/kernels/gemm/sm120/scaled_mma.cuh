// The block-scaled MMA, in which alone the kernel's build for SM120 differs from its build for Hopper, which emulates
// it.
#pragma once

#include <cstdint>

#include "kernels/gemm/sm120/fragments.hpp"
#include "plumb/ptx/convert.cuh"
#include "plumb/ptx/narrow_mma.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/fragment.cuh"

namespace plumb::detail::sm120 {

/// Each lane fetches the scales of its own codes, and multiplies them into BF16, which is exact below 2^128. A and B
/// take K in the same new order, so no code moves between lanes. Out of line, since a step has 128 of them.
inline __device__ __noinline__ Accumulator<8> emulate_scaled_mma(int block, Accumulator<8> sums, Fragment<Nibble, 32> a,
                                                                 Fragment<Nibble, 16> b, std::uint32_t scales_a,
                                                                 std::uint32_t scales_b) {
  const int lane = ptx::lane_index();
  const auto decode = [&](std::uint32_t codes, std::uint32_t scales, Run run) {
    const float scale = scale_value(block, __shfl_sync(~0U, scales, scale_lane(run.row)), run.k);
    Fragment<std::uint16_t, 8> values;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      values.words[i] = ptx::pack_bf16(e2m1_value(codes >> 8 * i) * scale, e2m1_value(codes >> (8 * i + 4)) * scale);
    return values;
  };
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    const auto upper = decode(a.words[0], scales_a, run_of_a(lane, 2 * half));
    const auto lower = decode(a.words[1], scales_a, run_of_a(lane, 2 * half + 1));
    const auto column = decode(b.words[0], scales_b, run_of_b(lane, half));
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      ptx::mma<ptx::MmaInput::bf16>(sums.words,
                                    {upper.words[i], lower.words[i], upper.words[i + 1], lower.words[i + 1]},
                                    {column.words[i], column.words[i + 1]});
    }
    a.words[0] = a.words[2], a.words[1] = a.words[3], b.words[0] = b.words[1];
  }
  return sums;
}

/// One MMA is one block, so its sums can be scaled afterwards.
template <ptx::MmaInput A, ptx::MmaInput B>
__device__ __noinline__ Accumulator<8> emulate_mxfp8_mma(Accumulator<8> sums, Fragment<std::uint8_t, 16> a,
                                                         Fragment<std::uint8_t, 8> b, std::uint32_t scales_a,
                                                         std::uint32_t scales_b) {
  const int lane = ptx::lane_index();
  const auto scale = [](std::uint32_t scales, int row) {
    return scale_value(32, __shfl_sync(~0U, scales, scale_lane(row)), 0);
  };
  float dots[4] = {};
  ptx::mma_fp8<A, B>(dots, a.words, b.words);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    sums.words[i] += dots[i] * (scale(scales_a, lane / 4 + i / 2 * 8) * scale(scales_b, lane % 4 * 2 + i % 2));
  return sums;
}

/// See ptx::mma_mxfp8().
template <ptx::MmaInput A, ptx::MmaInput B>
PLUMB_DEVICE void mxfp8_mma(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2],
                            std::uint32_t scales_a, std::uint32_t scales_b) {
#if __CUDA_ARCH__ >= 1200
  ptx::mma_mxfp8<A, B>(d, a, b, scales_a, scales_b);
#else
  const Accumulator<8> sums = emulate_mxfp8_mma<A, B>({{d[0], d[1], d[2], d[3]}}, {{a[0], a[1], a[2], a[3]}},
                                                      {{b[0], b[1]}}, scales_a, scales_b);
  d[0] = sums.words[0], d[1] = sums.words[1], d[2] = sums.words[2], d[3] = sums.words[3];
#endif
}

/// See ptx::mma_block_scaled().
template <int Block>
PLUMB_DEVICE void scaled_mma(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2],
                             std::uint32_t scales_a, std::uint32_t scales_b) {
#if __CUDA_ARCH__ >= 1200
  ptx::mma_block_scaled<Block>(d, a, b, scales_a, scales_b);
#else
  const Accumulator<8> sums = emulate_scaled_mma(Block, {{d[0], d[1], d[2], d[3]}}, {{a[0], a[1], a[2], a[3]}},
                                                 {{b[0], b[1]}}, scales_a, scales_b);
  d[0] = sums.words[0], d[1] = sums.words[1], d[2] = sums.words[2], d[3] = sums.words[3];
#endif
}

}  // namespace plumb::detail::sm120
