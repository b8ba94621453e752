// Finishes a warp's sums for any output. They pass through scratch 32 columns at a time, which makes the accesses
// coalesced in either orientation, and lets one copy of the arithmetic serve the whole tile.
#pragma once

#include "plumb/gemm/destination.hpp"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/thread.cuh"

namespace plumb::detail {

inline constexpr int kPieceCols = 32;
inline constexpr int kPiecePitch = kPieceCols + 8;
inline constexpr int kPieceBytes = 16 * kPiecePitch * sizeof(float);
using PiecePtr = Ptr<float, Space::shared, 16>;
using EarlyRows = Early<const AlignedRows<Half>&>;

/// Addresses that come from this are worked out anew for each tile, and take no registers from the main loop.
PLUMB_DEVICE int epilogue_lane() { return static_cast<int>(ptx::opaque(threadIdx.x) % 32); }

template <int Count>
PLUMB_DEVICE void stage_piece(const Fragment<float, Count>& sums, int piece, PiecePtr scratch) {
  const int lane = ptx::lane_index();
  const auto mine = scratch + (lane / 4 * Constant<kPiecePitch>{} + lane % 4 * Constant<2>{});
#pragma unroll
  for (int first = 0; first < Count; first += kPieceCols / 2) {
    if (piece != first / (kPieceCols / 2)) continue;
#pragma unroll
    for (int i = 0; i < kPieceCols / 2 && first + i < Count; i += 2) {
      store(mine + (i / 2 % 2 * Constant<8 * kPiecePitch>{} + i / 4 * Constant<8>{}),
            Fragment<float, 2>{{sums.words[first + i], sums.words[first + i + 1]}});
    }
  }
}

/// Finishes the `rows` of `tile`, from `first_col` on, whose sums this warp holds. A transposed output needs
/// consecutive rows. `scratch` holds kPieceBytes.
template <int Count>
PLUMB_DEVICE void finish_warp(const Fragment<float, Count>& sums, const Output& output, bool transposed,
                              Factors factors, OutputTile tile, WarpRows rows, int first_col, PiecePtr scratch) {
  if (rows.first >= tile.rows) return;
  tile.cols = min(tile.cols, first_col + 2 * Count);
  const int lane = epilogue_lane();
  OutputTile to = orient(tile, transposed);
  if (tile.partial >= 0) {
    to = {.batch = tile.partial,
          .row = 0,
          .col = 0,
          .rows = to.rows,
          .cols = round_up<4>(to.cols).value(),
          .partial = -1};
    factors = {};
  }
  const auto quads = rows_in_quads(output, factors, to.batch, to.col + (transposed ? rows.first : first_col), to.cols);

  // Where the patch that starts at the warp's row `r` and the tile's column `c` goes.
  const auto place = [&](int r, int c) -> Place {
    const int row = rows.tile_row(r);
    if (transposed) return {to.batch, to.row + c, to.col + row, row < to.cols ? to.rows - c : 0};
    return {to.batch, to.row + row, to.col + c, c < to.cols ? rows.count_from(r, to.rows) : 0, rows.step};
  };

  // With quads, a lane takes a block of 4 x 4 from each piece.
  const auto quad_r = (transposed ? lane % 4 : lane / 8) * Constant<4>{};
  const auto quad_c = (transposed ? lane / 4 : lane % 8) * Constant<4>{};
  const auto quad_place = [&](int piece) {
    return place(quad_r.value(), first_col + piece * kPieceCols + quad_c.value());
  };
  const auto quad_rows = [&](int piece) {
    return quads->from(quad_place(piece), transposed ? quad_r : piece * Constant<kPieceCols>{} + quad_c);
  };
  const auto read_quads = [&] {
    Fragment<float, 4> block[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) block[i] = load<4>(scratch + ((quad_r + i) * Constant<kPiecePitch>{} + quad_c));
    Patch<4, 4> patch;
#pragma unroll
    for (int i = 0; i < 16; ++i)
      patch.at[i / 4][i % 4] = choose(transposed, block[i % 4].get(i / 4), block[i / 4].get(i % 4));
    return patch;
  };

  // Sums that are stored as they are, partial ones above all, skip finish() and its address arithmetic.
  const bool bare =
      factors.alpha == 1 && factors.beta == 0 && !output.bias.present() && output.activation == Activation::none;
  if (bare && quads) {
    const auto [first, stride] = quad_rows(0).d;
    const auto piece_stride = (transposed ? quads->d.stride.value() : 1) * Constant<kPieceCols>{};
    FloatPtr<4> at = first;
#pragma unroll 1
    for (int piece = 0; first_col + piece * kPieceCols < tile.cols; ++piece, at = at + piece_stride) {
      stage_piece(sums, piece, scratch);
      __syncwarp();
      store_patch(at, stride, quad_place(piece).rows, read_quads());
      __syncwarp();
    }
    return;
  }

#pragma unroll 1
  for (int piece = 0; first_col + piece * kPieceCols < tile.cols; ++piece) {
    stage_piece(sums, piece, scratch);
    __syncwarp();
    if (quads) {
      finish(output, factors, quad_place(piece), quad_rows(piece), read_quads());
    } else if (bare) {
      // A lane takes a column of the output, eight rows at a time.
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
        const int r = transposed ? lane % 16 : 8 * half;
        const int c = transposed ? 16 * half + lane / 16 * 8 : lane;
        Patch<8, 1> patch;
#pragma unroll
        for (int i = 0; i < 8; ++i)
          patch.at[i][0] = load(scratch + (r * kPiecePitch + c + i * (transposed ? 1 : kPiecePitch)));
        const Place at = place(r, first_col + piece * kPieceCols + c);
        store_patch(element_of(output.d, at.batch, at.row, at.col), output.d.row_stride * at.row_step, at.rows, patch);
      }
    } else {
#pragma unroll 1
      for (int pass = 0; pass < 4; ++pass) {
        const int r = transposed ? lane % 16 : 4 * pass;
        const int c = transposed ? 8 * pass + lane / 16 * 4 : lane;
        Patch<4, 1> patch;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          patch.at[i][0] = load<1>(scratch + (r * kPiecePitch + c + i * (transposed ? 1 : kPiecePitch))).get(0);
        }
        finish(output, factors, place(r, first_col + piece * kPieceCols + c), patch);
      }
    }
    __syncwarp();
  }
}

}  // namespace plumb::detail
