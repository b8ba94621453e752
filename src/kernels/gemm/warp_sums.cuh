// A warp's 64 x 32 of a quantised product's tile of 128 x 128 sums.
#pragma once

#include "kernels/gemm/params.hpp"
#include "plumb/gemm/finish_warp.cuh"

namespace plumb::detail {

struct WarpSums {
  static constexpr int kRows = 64;
  static constexpr int kCols = 32;
  static constexpr int kBands = kRows / 16;
  static constexpr int kAtoms = kCols / 8;
  static constexpr int kWarps = kGroupTileM / kRows * (kPortableGroupTileN / kCols);

  float at[kBands][kAtoms][4] = {};

  // Warps w and w + 4 share a tensor core. They differ in row and in column, so a thin tile keeps the most cores busy.
  PLUMB_DEVICE static int first_row() { return static_cast<int>(threadIdx.x / 128 * kRows); }
  PLUMB_DEVICE static int first_col() { return static_cast<int>((threadIdx.x / 32 + threadIdx.x / 128) % 4 * kCols); }
  PLUMB_DEVICE static bool inside(const OutputTile& tile) { return first_row() < tile.rows && first_col() < tile.cols; }

  /// `scratch` holds kPieceBytes for each warp.
  PLUMB_DEVICE void finish(const GroupRecord& record, const OutputTile& tile,
                           Ptr<std::byte, Space::shared, 16> scratch) {
    const auto mine = (scratch + threadIdx.x / 32 * Constant<kPieceBytes>{}).as<float>();
    const Factors factors = read_factors(record.output);
#pragma unroll 1
    for (int row = 0; row < kRows; row += 16) {
      Accumulator<kCols> front;
#pragma unroll
      for (int i = 0; i < front.kCount; ++i) {
        front.words[i] = at[0][i / 4][i % 4];
        // Moving the next band to the front lets the outer loop stay rolled.
#pragma unroll
        for (int band = 1; band < kBands; ++band) at[band - 1][i / 4][i % 4] = at[band][i / 4][i % 4];
      }
      finish_warp(front, record.output, record.transposed, factors, tile, {.first = first_row() + row}, first_col(),
                  mine);
    }
  }
};

}  // namespace plumb::detail
