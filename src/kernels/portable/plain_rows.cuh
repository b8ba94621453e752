// The commonest output: aligned rows of 16-bit sums as they are. No other block hides the portable kernel's epilogue,
// so this saves it the passes of finish_warp().
#pragma once

#include "plumb/gemm/finish_warp.cuh"

namespace plumb::detail {

PLUMB_DEVICE bool takes_plain_rows(const Output& output, bool transposed, const OutputTile& tile) {
  return tile.partial < 0 && output.plain() && !transposed && output.d.address_of(tile.batch, 0, 0) % 16 == 0 &&
         (output.d.row_stride | tile.cols) % 8 == 0;
}

/// Writes a warp's bands of 16 rows, which start at `row` and `col` of the tile. `scratch` holds kPieceBytes.
template <int Bands, int Count>
PLUMB_DEVICE void write_plain_rows(const Fragment<float, Count> (&bands)[Bands], const Operand& d,
                                   const OutputTile& tile, int row, int col,
                                   Ptr<std::uint16_t, Space::shared, 16> scratch) {
  constexpr int kLanesPerRow = Count / 4;
  constexpr int kRowsPerPass = 32 / kLanesPerRow;
  constexpr Constant<2 * Count + 8> kPitch;  // The extra chunk spreads the rows over the banks.
  static_assert(16 * kPitch.value() * 2 <= kPieceBytes && kRowsPerPass <= 16);
  const int lane = ptx::lane_index();
  const auto staging = scratch + (lane / 4 * kPitch + lane % 4 * Constant<2>{});
  const auto staged = scratch + (lane / kLanesPerRow * kPitch + lane % kLanesPerRow * Constant<8>{});
  row += lane / kLanesPerRow;
  col += lane % kLanesPerRow * 8;
  auto to = unsafe_assume<std::uint16_t, Space::global>(d.address_of(tile.batch, tile.row + row, tile.col + col));
  const std::int64_t pass_stride = kRowsPerPass * d.row_stride;
  const int rows_left = col < tile.cols ? tile.rows - row : 0;
  const DType type = d.type;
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
      if (16 * band + first < rows_left) store(to.align_down<16>(), chunk);
    }
  }
}

}  // namespace plumb::detail
