// One step of the portable FP8 kernel: a warp's dot products over 128 of K, scaled and added to its sums in FP32.
#pragma once

#include <cstdint>

#include "kernels/gemm/sm80/fp8_widening.hpp"
#include "kernels/gemm/stage_reader.cuh"
#include "kernels/gemm/warp_sums.cuh"
#include "plumb/ptx/narrow_mma.cuh"

namespace plumb::detail {

// Widened codes take twice the registers. On sm_90 and sm_100 it is ptxas that widens them.
#if __CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1200
inline constexpr int kQuartersInFlight = 4;
#else
inline constexpr int kQuartersInFlight = 1;
#endif

/// A step's K-major codes, and the scale of each of their rows.
struct Fp8Stage {
  StageMemory<std::uint8_t> a, b;
  Ptr<float, Space::shared, 16> scales_a, scales_b;
};

template <DType A, DType B>
PLUMB_DEVICE void add_fp8_product(float (&dots)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  using ptx::MmaInput;
  if constexpr (ptx::kHasFp8Mma) {
    constexpr MmaInput kA = A == DType::e4m3 ? MmaInput::e4m3 : MmaInput::e5m2;
    constexpr MmaInput kB = B == DType::e4m3 ? MmaInput::e4m3 : MmaInput::e5m2;
    ptx::fastest_mma_fp8<kA, kB>(dots, a, b);
  } else {
    // Both operands take K in the same new order, so nothing moves between lanes.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const WidenedCodes upper = widen_codes(A, a[2 * half]);
      const WidenedCodes lower = widen_codes(A, a[2 * half + 1]);
      const WidenedCodes column = widen_codes(B, b[half]);
      ptx::mma<MmaInput::f16>(dots, {upper.even, lower.even, upper.odd, lower.odd}, {column.even, column.odd});
    }
  }
}

/// A warp takes its rows in two halves, so that their dot products fit in registers beside the sums.
inline constexpr int kHalfBands = WarpSums::kBands / 2;
using HalfDots = float[kHalfBands][WarpSums::kAtoms][4];

/// Returns the power of two by which the dot products are too small.
template <DType A, DType B>
PLUMB_DEVICE float multiply_codes(HalfDots& dots, const Fp8Stage& stage, int first_band) {
  using Code = std::uint8_t;
  const StageReader<Code, Side::a, Major::k> a(stage.a,
                                               lane_byte<Code>(Side::a, Major::k, true, WarpSums::first_row()));
  const StageReader<Code, Side::b, Major::k> b(stage.b,
                                               lane_byte<Code>(Side::b, Major::k, true, WarpSums::first_col()));
#pragma unroll kQuartersInFlight
  for (int quarter = 0; quarter < 4; ++quarter) {
    const Fragment<Code, 16> columns[] = {b.block(0, quarter), b.block(1, quarter)};
#pragma unroll
    for (int band = 0; band < kHalfBands; ++band) {
      const Fragment<Code, 16> rows = a.block(first_band + band, quarter);
#pragma unroll
      for (int atom = 0; atom < WarpSums::kAtoms; ++atom) {
        const auto* column = &columns[atom / 2].words[atom % 2 * 2];
        add_fp8_product<A, B>(dots[band][atom], rows.words, {column[0], column[1]});
      }
    }
  }
  return ptx::kHasFp8Mma ? 1 : widened_factor(A) * widened_factor(B);
}

/// At most one operand is E5M2.
PLUMB_DEVICE void add_fp8_half(WarpSums& sums, const Fp8Stage& stage, DType a, DType b, int first_band) {
  HalfDots dots = {};
  const float factor = [&] {
    if (a == DType::e5m2) return multiply_codes<DType::e5m2, DType::e4m3>(dots, stage, first_band);
    if (b == DType::e5m2) return multiply_codes<DType::e4m3, DType::e5m2>(dots, stage, first_band);
    return multiply_codes<DType::e4m3, DType::e4m3>(dots, stage, first_band);
  }();

  const int lane = ptx::lane_index();
  Fragment<float, 2> column_scales[WarpSums::kAtoms];
#pragma unroll
  for (int atom = 0; atom < WarpSums::kAtoms; ++atom)
    column_scales[atom] = load<2>(stage.scales_b + (WarpSums::first_col() / 2 + 4 * atom + lane % 4) * Constant<2>{});
#pragma unroll
  for (int band = 0; band < kHalfBands; ++band) {
    const auto first_scale = stage.scales_a + (WarpSums::first_row() + 16 * (first_band + band) + lane / 4);
    const float row_scales[] = {load(first_scale), load(first_scale + 8)};
#pragma unroll
    for (int i = 0; i < 4 * WarpSums::kAtoms; ++i) {
      float& sum = sums.at[first_band + band][i / 4][i % 4];
      sum = __fmaf_rn(dots[band][i / 4][i % 4] * factor, row_scales[i / 2 % 2] * column_scales[i / 4].get(i % 2), sum);
    }
  }
}

PLUMB_DEVICE void add_fp8_step(WarpSums& sums, const Fp8Stage& stage, DType a, DType b) {
  add_fp8_half(sums, stage, a, b, 0);
  add_fp8_half(sums, stage, a, b, kHalfBands);
}

}  // namespace plumb::detail
