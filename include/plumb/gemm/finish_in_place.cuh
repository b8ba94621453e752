// finish()'s arithmetic on a warp's sums where they lie, for results of 16 bits.
#pragma once

#include "plumb/gemm/finish_warp.cuh"
#include "plumb/gemm/row_writer.cuh"

namespace plumb::detail {

/// `bias` holds a value for each of the sums' columns.
template <int Count>
PLUMB_DEVICE void add_column_bias(Fragment<float, Count>& sums, float alpha, PiecePtr bias) {
  const int lane = epilogue_lane();
#pragma unroll
  for (int j = 0; j < Count / 4; ++j) {
    const auto two = load<2>(bias + (j * Constant<8>{} + lane % 4 * Constant<2>{}));
#pragma unroll
    for (int i = 4 * j; i < 4 * j + 4; ++i) sums.words[i] = __fmaf_rn(alpha, sums.words[i], two.get(i % 2));
  }
}

/// `bias` holds a value for each of the warp's rows.
template <int Count>
PLUMB_DEVICE void add_row_bias(Fragment<float, Count>& sums, float alpha, PiecePtr bias) {
  const int lane = epilogue_lane();
  const float two[] = {load(bias + lane / 4), load(bias + (lane / 4 + 8))};
#pragma unroll
  for (int i = 0; i < Count; ++i) sums.words[i] = __fmaf_rn(alpha, sums.words[i], two[i / 2 % 2]);
}

/// A narrow tile's part of a C of 16 bits, whose rows in the tile are whole chunks. It is loaded before the tile's
/// first step, and waits in the layout of the sums.
template <int Cols>
class HeldC {
 public:
  /// For each of a lane's two rows.
  struct Aim {
    Early<Ptr<Half, Space::global, 4>> from[2];
    int cols[2];
  };

  PLUMB_DEVICE static Aim aim_at(EarlyRows c, const OutputTile& tile, WarpRows rows) {
    const int lane = epilogue_lane();
    Aim aim;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = rows.tile_row(8 * half + lane / 4);
      aim.from[half] =
          opaque(c.at(tile.batch, tile.row + row, (tile.col >> 3) * Constant<8>{} + lane % 4 * Constant<2>{}));
      aim.cols[half] = row < tile.rows ? tile.cols : 0;
    }
    return aim;
  }

  PLUMB_DEVICE void request(const Aim& aim, const GridToken& waited) {
#pragma unroll
    for (int i = 0; i < Cols / 4; ++i) {
      if (i / 2 * 8 < aim.cols[i % 2]) pairs_[i] = load<2>(aim.from[i % 2].open(waited) + i / 2 * Constant<8>{});
    }
  }

  PLUMB_DEVICE void add_to(Accumulator<Cols>& sums, float beta, DType type) const {
    const auto add = [&](auto unpack) PLUMB_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < Cols / 2; ++i)
        sums.words[i] = __fmaf_rn(beta, unpack(pairs_[i / 2].get(i % 2)), sums.words[i]);
    };
    if (type == DType::bf16) return add([](Half bits) { return ptx::unpack_bf16(bits); });
    add([](Half bits) { return ptx::unpack_f16(bits); });
  }

 private:
  Fragment<Half, 2> pairs_[Cols / 4] = {};
};

/// A wide tile's part of such a C. It passes through scratch eight rows at a time, while the other eight wait in
/// registers.
template <int Cols>
class StagedC {
  static constexpr int kChunks = ceil_div(Cols, 32);
  using Memory = Ptr<Half, Space::shared, 16>;

 public:
  PLUMB_DEVICE void request(const AlignedRows<Half>& c, const OutputTile& tile, WarpRows rows, Memory scratch) {
    const int lane = epilogue_lane();
    const auto col = lane % 4 * Constant<8>{};
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = rows.tile_row(8 * half + lane / 4);
      const auto from = c.at(tile.batch, tile.row + row, (tile.col >> 3) * Constant<8>{} + col);
      const int left = row < tile.rows ? tile.cols - col.value() : 0;
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        if (32 * i >= left) continue;
        if (half == 0) load_async<8>(line_of(scratch, lane) + (col + i * Constant<32>{}), from + i * Constant<32>{});
        if (half == 1) lower_[i] = load<8>(from + i * Constant<32>{});
      }
      if (half == 0) ptx::cp_async_commit();
    }
  }

  PLUMB_DEVICE void add_to(Accumulator<Cols>& sums, float beta, DType type, Memory scratch) const {
    const int lane = epilogue_lane();
    const Memory line = line_of(scratch, lane);
    const auto add = [&](int half, auto unpack) PLUMB_INLINE_LAMBDA {
#pragma unroll
      for (int j = 0; j < Cols / 8; ++j) {
        const auto two = load<2>(line + (j * Constant<8>{} + lane % 4 * Constant<2>{}));
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          float& sum = sums.words[4 * j + 2 * half + i];
          sum = __fmaf_rn(beta, unpack(two.get(i)), sum);
        }
      }
    };
    ptx::cp_async_wait<0>();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (half == 1) {
        __syncwarp();
#pragma unroll
        for (int i = 0; i < kChunks; ++i) {
          if (32 * i + lane % 4 * 8 < Cols) store(line + (lane % 4 * Constant<8>{} + i * Constant<32>{}), lower_[i]);
        }
      }
      __syncwarp();
      if (type == DType::bf16) {
        add(half, [](Half bits) { return ptx::unpack_bf16(bits); });
      } else {
        add(half, [](Half bits) { return ptx::unpack_f16(bits); });
      }
    }
  }

 private:
  PLUMB_DEVICE static Memory line_of(Memory scratch, int lane) {
    return scratch + lane / 4 * Constant<StagedRows<Cols>::kPitch>{};
  }

  Fragment<Half, 8> lower_[kChunks] = {};
};

}  // namespace plumb::detail
