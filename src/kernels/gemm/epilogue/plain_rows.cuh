// The commonest output: aligned rows of 16-bit sums as they are. No other block hides the portable kernel's epilogue,
// so this saves it the passes of finish_warp().
#pragma once

#include "plumb/gemm/finish_warp.cuh"

namespace plumb::detail {

/// Writes a warp's bands of 16 rows, which start at `row` and `col` of the tile, if the output is such. `scratch` holds
/// kPieceBytes.
template <int Bands, int Count>
PLUMB_DEVICE bool write_plain_rows(const Fragment<float, Count> (&bands)[Bands], const Output& output, bool transposed,
                                   const OutputTile& tile, int row, int col, Ptr<Half, Space::shared, 16> scratch) {
  const auto d = aligned_rows<Half>(output.d.from(tile.batch, tile.row + row, tile.col + col));
  if (tile.partial >= 0 || !output.plain() || transposed || tile.cols % 8 != 0 || !d) return false;

  constexpr int kLanesPerRow = Count / 4;
  constexpr int kRowsPerPass = 32 / kLanesPerRow;
  constexpr Constant<2 * Count + 8> kPitch;  // The extra chunk spreads the rows over the banks.
  static_assert(16 * kPitch.value() * 2 <= kPieceBytes && kRowsPerPass <= 16);
  const int lane = ptx::lane_index();
  const auto staging = scratch + (lane / 4 * kPitch + lane % 4 * Constant<2>{});
  const auto staged = scratch + (lane / kLanesPerRow * kPitch + lane % kLanesPerRow * Constant<8>{});
  auto to = d->at(0, lane / kLanesPerRow, lane % kLanesPerRow * Constant<8>{});
  const auto pass_stride = kRowsPerPass * d->row_stride;
  const int rows_left = col + lane % kLanesPerRow * 8 < tile.cols ? tile.rows - row - lane / kLanesPerRow : 0;
  const DType type = output.d.type;
#pragma unroll
  for (int band = 0; band < Bands; ++band) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Count; i += 2) {
      store(staging + (i / 2 % 2 * 8 * kPitch + i / 4 * Constant<8>{}),
            Fragment<std::uint16_t, 2>{{pack(type, bands[band].words[i], bands[band].words[i + 1])}});
    }
    __syncwarp();
#pragma unroll
    for (int first = 0; first < 16; first += kRowsPerPass, to = to + pass_stride) {
      const auto chunk = load<8>(staged + first * kPitch);
      if (16 * band + first < rows_left) store(to, chunk);
    }
  }
  return true;
}

}  // namespace plumb::detail
