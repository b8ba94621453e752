// A warp's reads of one operand's tile.
#pragma once

#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/convert.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"
#include "steps/portable_stage.hpp"

namespace plumb::detail {

enum class Side : std::uint8_t { a, b };

/// Word `word` of a block, 16 rows by 32 bytes of K, is this many 8-row halves and 16-byte halves from its corner. A
/// block is one operand A of mma.sync, or two operands B.
PLUMB_DEVICE int row_half(Side side, int word) { return side == Side::a ? word % 2 : word / 2; }
PLUMB_DEVICE int k_half(Side side, int word) { return side == Side::a ? word / 2 : word % 2; }

template <class T>
PLUMB_DEVICE unsigned tile_byte(Major major, int row, int k) {
  return major == Major::k ? stage_byte<T>(major, row, k) : stage_byte<T>(major, k, row);
}

/// The first byte that this lane reads, for a warp whose rows start at `first`.
template <class T>
PLUMB_DEVICE unsigned lane_byte(Side side, Major major, bool tensor_cores, int first) {
  const int lane = ptx::lane_index();
  if (!tensor_cores) return tile_byte<T>(major, first + (side == Side::a ? lane / 4 : lane % 4 * 2), 0);
  if (sizeof(T) == 4 && major == Major::mn) return tile_byte<T>(major, first + lane / 4, lane % 4);
  const int row = first + 8 * row_half(side, lane / 8);
  const int k = kChunk<T> * k_half(side, lane / 8);
  return major == Major::k ? tile_byte<T>(major, row + lane % 8, k) : tile_byte<T>(major, row, k + lane % 8);
}

template <class T, Side Operand, Major Contiguous>
class StageReader {
 public:
  /// Opaque, or the addresses of every layout are computed outside the main loop, and spill.
  PLUMB_DEVICE StageReader(StageMemory<T> tile, unsigned lane_byte) : first_(tile.address() + ptx::opaque(lane_byte)) {}

  [[nodiscard]] PLUMB_DEVICE Fragment<T, kChunk<T>> block(int index, int step) const {
    const int row = 16 * index;
    const int k = 2 * kChunk<T> * step;
    Fragment<T, kChunk<T>> words;
    if constexpr (sizeof(T) == 2 || Contiguous == Major::k) {
      words = load_matrices<kChunk<T>, Contiguous == Major::mn>(at<kChunk<T>>(row, k));
    } else {
#pragma unroll
      for (int w = 0; w < 4; ++w)
        words.words[w] = load<1>(at<1>(row + 8 * row_half(Operand, w), k + 4 * k_half(Operand, w))).get(0);
    }
    return words;
  }

  /// `Rows` neighbouring rows at four values of K.
  template <int Rows>
  [[nodiscard]] PLUMB_DEVICE Patch<Rows, 4> quads(int row, int quad) const {
    Patch<Rows, 4> patch;
    if constexpr (Contiguous == Major::k) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const auto run = load<4>(at<4>(row + i, 0, 16 * quad));
#pragma unroll
        for (int j = 0; j < 4; ++j) patch.at[i][j] = run.words[j];
      }
    } else {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const auto run = load<Rows>(at<Rows>(row, j) + quad * Constant<4 * kStrip<T>>{});
#pragma unroll
        for (int i = 0; i < Rows; ++i) patch.at[i][j] = run.words[i];
      }
    }
    return patch;
  }

 private:
  /// `row` and `k` are constants, with no bit in common with the lane's own. A swizzle moves only whole chunks.
  template <int Count>
  [[nodiscard]] PLUMB_DEVICE auto at(int row, int k, unsigned flip = 0) const {
    const unsigned offset = tile_byte<T>(Contiguous, row, k);
    return unsafe_assume<T, Space::shared, Count * sizeof(T)>((first_ ^ flip ^ offset % 128) + offset / 128 * 128);
  }

  std::uint32_t first_;
};

}  // namespace plumb::detail
