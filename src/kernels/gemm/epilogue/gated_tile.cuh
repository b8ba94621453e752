// A group's tile under a gate. Its rows are the weights, and each warp holds 32 whole pairs of them.
#pragma once

#include "kernels/gemm/epilogue/gate.cuh"
#include "kernels/gemm/params.hpp"
#include "plumb/ptx/thread.cuh"

namespace plumb::detail {

inline constexpr int kGatedPitch = 64 + 4;  // The extra chunk spreads the rows over the banks.
inline constexpr int kGatedScratchBytes = 32 * kGatedPitch * sizeof(float);

/// `work`, with A's tile starting at its first band.
PLUMB_DEVICE WorkItem in_bands(WorkItem work, RowBands bands) {
  work.a.first = (bands.row(work.a.first.value(), 0) >> 3) * Constant<8>{};
  return work;
}

/// Finishes a warp's 64 x 32 sums, which start at `row` and `col` of the tile. `sum(band, i)` gives those of each 16
/// rows, in mma.sync's order. `scratch` holds kGatedScratchBytes for each warp.
template <bool InFp32 = false, class Sum>
PLUMB_DEVICE void finish_gated(Sum sum, const GateParams& gate, const GridToken& waited, const GroupRecord& record,
                               const OutputTile& tile, int row, int col, Ptr<float, Space::shared, 16> scratch) {
  const int thread = ptx::opaque(static_cast<int>(threadIdx.x));  // Or its addresses take registers all along.
  const int lane = thread & 31;
  scratch = scratch + (thread >> 5) * Constant<32 * kGatedPitch>{};
#pragma unroll
  for (int i = 0; i < 64; ++i) {
    const int weight = i / 16 * 16 + i / 2 % 2 * 8 + lane / 4;
    store(scratch + ((i / 4 % 4 * 8 + lane % 4 * 2 + i % 2) * kGatedPitch + weight), sum(i / 16, i % 16));
  }
  __syncwarp();

  const auto pair = lane % 8 * Constant<4>{};
  if (row + 2 * pair.value() >= tile.rows) return;
  const auto finish_lines = [&]<DType Type>() PLUMB_INLINE_LAMBDA {
    const PairFinisher<Type, 4> finish(gate, waited, read_scalar(record.output.alpha), record.output.bias, 0,
                                       ((tile.row + row) >> 3) * Constant<4>{} + pair);
#pragma unroll 1
    for (int line = lane / 8; line < min(32, tile.cols - col); line += 4) {
      const auto from = scratch + (line * Constant<kGatedPitch>{} + (gate.interleaved() ? 2 : 1) * pair);
      const auto x = load<4>(from);
      const auto y = load<4>(from + (gate.interleaved() ? 1 : 8) * Constant<4>{});
      finish(record.begin + tile.col + col + line, {{{x.get(0), x.get(1), x.get(2), x.get(3)}}},
             {{{y.get(0), y.get(1), y.get(2), y.get(3)}}});
    }
  };
  if constexpr (InFp32) {
    finish_lines.template operator()<DType::f32>();
  } else {
    with_half_type(gate, finish_lines);
  }
}

}  // namespace plumb::detail
