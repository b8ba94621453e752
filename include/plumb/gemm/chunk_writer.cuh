// Writes a warp's 16-bit results at once, where the tile lies in the output as whole 16-byte chunks. The next kernel
// waits for a block's last tile, so all that can be worked out before the sums are ready is done in aim().
#pragma once

#include "plumb/gemm/finish_warp.cuh"
#include "plumb/gemm/row_writer.cuh"

namespace plumb::detail {

/// Into the upper eight rows and the lower.
template <DType Type, int Count, class EightRows>
PLUMB_DEVICE void pack_rows(const Fragment<float, Count>& sums, EightRows (&halves)[2]) {
#pragma unroll
  for (int i = 0; i < Count; i += 2) halves[i / 2 % 2].words[i / 4] = pack(Type, sums.words[i], sums.words[i + 1]);
}

/// Sixteen columns, as stmatrix takes them.
template <int Count>
PLUMB_DEVICE Fragment<Half, 8> pack_block(DType type, const Fragment<float, Count>& sums, int block) {
  Fragment<Half, 8> matrices;
#pragma unroll
  for (int w = 0; w < 4; ++w)
    matrices.words[w] = pack(type, sums.words[8 * block + 2 * w], sums.words[8 * block + 2 * w + 1]);
  return matrices;
}

template <int Cols, int ScratchBytes>
class ChunkWriter {
  using Staged = StagedRows<Cols>;
  using Memory = Ptr<Half, Space::shared, 16>;
  static constexpr int kRowsPerPass = 32 / Staged::kLanesPerRow;
  static constexpr int kStagedRows = Staged::rows_within(ScratchBytes);

 public:
  struct Aim {
    Early<Ptr<Half, Space::global, 16>> to;
    AlignedRows<Half>::Stride stride;
    int lines;  ///< Of the output, from this lane's first on.
  };

  PLUMB_DEVICE static Aim aim_at(EarlyRows d, bool transposed, const OutputTile& tile, WarpRows rows) {
    const int lane = epilogue_lane();
    Aim aim;
    if (transposed) {
      const int first = rows.first + lane % 2 * 8;
      aim = {d.at(tile.batch, tile.col + lane / 2, ((tile.row + first) >> 3) * Constant<8>{}), 16 * d.layout(),
             first < tile.rows ? tile.cols - lane / 2 : 0};
    } else {
      const int row = rows.tile_row(lane / Staged::kLanesPerRow), chunk = lane % Staged::kLanesPerRow;
      aim = {d.at(tile.batch, tile.row + row, ((tile.col >> 3) + chunk) * Constant<8>{}), d.layout(),
             8 * chunk < tile.cols ? tile.rows - row : 0};
    }
    return {opaque(aim.to), aim.stride, ptx::opaque(aim.lines)};
  }

  PLUMB_DEVICE void take(const Aim& aim, const GridToken& waited) {
    to_ = aim.to.open(waited);
    stride_ = aim.stride;
    lines_ = aim.lines;
  }

  /// False if the tile is not in whole chunks.
  PLUMB_DEVICE bool aim(const Operand& output, bool transposed, const OutputTile& tile, WarpRows rows,
                        const GridToken& waited) {
    const auto d = aligned_rows<Half>(output);
    if (!d || (transposed ? tile.rows : tile.cols) % 8 != 0) return false;
    take(aim_at(*d, transposed, tile, rows), waited);
    return true;
  }

  template <DType Type>
  PLUMB_DEVICE void write_rows(const Accumulator<Cols>& sums, WarpRows rows, Memory scratch) const {
    typename Staged::EightRows halves[2];
    pack_rows<Type>(sums, halves);
    const int lane = epilogue_lane();
    const auto mine = scratch + (lane / Staged::kLanesPerRow * Constant<Staged::kPitch>{} +
                                 min(lane % Staged::kLanesPerRow, Cols / 8 - 1) * Constant<8>{});
#pragma unroll
    for (int first = 0; first < 16; first += kStagedRows) {
      Staged::template stage<0>(scratch, halves[first / 8]);
      if constexpr (kStagedRows == 16) Staged::template stage<8>(scratch, halves[1]);
      Fragment<Half, 8> chunks[kStagedRows / kRowsPerPass];
#pragma unroll
      for (int i = 0; i < kStagedRows / kRowsPerPass; ++i)
        chunks[i] = load<8>(mine + i * Constant<kRowsPerPass * Staged::kPitch>{});
#pragma unroll
      for (int i = 0; i < kStagedRows / kRowsPerPass; ++i) {
        const int below = rows.tile_row(first + i * kRowsPerPass) - rows.first;
        if (below < lines_) store(to_ + below * stride_, chunks[i]);
      }
    }
  }

  /// The warp's rows are 32 bytes of each of the output's, which two lanes write. stmatrix turns 16 of them at a time.
  PLUMB_DEVICE void write_columns(DType type, const Accumulator<Cols>& sums, Memory scratch) const {
    constexpr int kBlocks = Cols / 16, kRound = 4;
    const int lane = epilogue_lane(), half = lane % 2, line = lane / 2;
    const auto in = scratch + (lane ^ (lane & 8) >> 1) * Constant<8>{};
    const auto out = scratch + (line / 8 * 16 + 8 * half + (line % 8 ^ 4 * half)) * Constant<8>{};
    auto to = to_;
#pragma unroll
    for (int first = 0; first < kBlocks; first += kRound) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kRound && first + i < kBlocks; ++i)
        store_matrices<true>(in + i * Constant<256>{}, pack_block(type, sums, first + i));
      __syncwarp();
      Fragment<Half, 8> chunks[kRound];
#pragma unroll
      for (int i = 0; i < kRound && first + i < kBlocks; ++i) chunks[i] = load<8>(out + i * Constant<256>{});
#pragma unroll
      for (int i = 0; i < kRound && first + i < kBlocks; ++i, to = to + stride_) {
        if (16 * (first + i) < lines_) store(to, chunks[i]);
      }
    }
  }

 private:
  Ptr<Half, Space::global, 16> to_;
  AlignedRows<Half>::Stride stride_;
  int lines_ = 0;
};

}  // namespace plumb::detail
