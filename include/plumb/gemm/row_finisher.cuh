// Finishes a warp's rows of sums. 16-bit results that need no C and no costly activation are finished in registers and
// written in the background; everything else is finished at once, through scratch.
#pragma once

#include "plumb/gemm/finish_warp.cuh"
#include "plumb/gemm/row_writer.cuh"

namespace plumb::detail {

/// Where a tile goes, and what becomes of its sums.
struct Finishing {
  const Output& output;
  Factors factors;
  bool transposed;
  bool plain;  ///< As in Destination: one test in place of a dozen, between two tiles.

  [[nodiscard]] PLUMB_DEVICE bool in_background() const { return !transposed && in_registers(output, factors); }
  [[nodiscard]] PLUMB_DEVICE bool bias_by_row() const { return output.bias.row_stride != 0; }
};

/// `bias` holds a value for each of the sums' columns.
template <int Count>
PLUMB_DEVICE void add_column_bias(Fragment<float, Count>& sums, float alpha, PiecePtr bias) {
  const int lane = ptx::lane_index();
#pragma unroll
  for (int j = 0; j < Count / 4; ++j) {
    const auto two = load<2>(bias + (j * Constant<8>{} + lane % 4 * Constant<2>{}));
#pragma unroll
    for (int i = 4 * j; i < 4 * j + 4; ++i) sums.words[i] = __fmaf_rn(alpha, sums.words[i], two.get(i % 2));
  }
}

/// Into the upper eight rows and the lower.
template <DType Type, int Count, class EightRows>
PLUMB_DEVICE void pack_rows(const Fragment<float, Count>& sums, EightRows (&halves)[2]) {
#pragma unroll
  for (int i = 0; i < Count; i += 2) halves[i / 2 % 2].words[i / 4] = pack(Type, sums.words[i], sums.words[i + 1]);
}

template <int Cols, int ScratchBytes>
class RowFinisher {
  static_assert(kPieceBytes <= ScratchBytes);

 public:
  RowWriter<Cols, ScratchBytes> writer;

  PLUMB_DEVICE RowFinisher(WarpRows rows, Scratch scratch)
      : writer(rows, scratch), rows_(rows), scratch_(scratch.as<float>()) {}

  /// Once the writer has finished. It runs while the tile's last wgmmas do, and so hides the latency of the bias and of
  /// C.
  PLUMB_DEVICE void prepare(const Finishing& to, const OutputTile& tile) const {
    __syncwarp();
    if (to.plain || tile.partial >= 0 || rows_.first >= tile.rows) return;
    if (to.in_background() && to.output.bias.present()) stage_bias(to, tile);
    if (to.factors.beta != 0 && !to.transposed) prefetch_c(to.output.c, tile);
  }

  /// `now` is the output, or that of partial sums.
  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const Finishing& to, const Output& now, const OutputTile& tile) {
    if (!to.plain || tile.partial >= 0) {
      if (!to.in_background() || tile.partial >= 0) {
        finish_warp(sums, now, to.transposed, to.factors, tile, rows_, 0, scratch_);
        writer.forget();
        return;
      }
      finish_in_place(sums, to);
    }
    if (to.output.d.type == DType::bf16) return start_writing<DType::bf16>(sums, to.output.d, tile);
    start_writing<DType::f16>(sums, to.output.d, tile);
  }

 private:
  PLUMB_DEVICE void finish_in_place(Accumulator<Cols>& sums, const Finishing& to) const {
    if (to.output.bias.present()) {
      add_staged_bias(sums, to);
    } else if (to.factors.alpha != 1) {
#pragma unroll
      for (float& sum : sums.words) sum *= to.factors.alpha;
    }
    if (to.output.activation == Activation::relu) {
#pragma unroll
      for (float& sum : sums.words) sum = ptx::max_nan(sum, 0);
    }
  }

  /// Leaves in scratch the bias of each of the tile's columns, or of each of the warp's rows.
  PLUMB_DEVICE void stage_bias(const Finishing& to, const OutputTile& tile) const {
    constexpr int kPerLane = ceil_div(Cols, 32);
    const Operand& bias = to.output.bias;
    const int lane = ptx::lane_index();
    const int row = to.bias_by_row() ? rows_.tile_row(lane % 16) : 0;
    const int count = to.bias_by_row() ? int{row < tile.rows} : (tile.cols - lane + 31) / 32;
    const auto values = load_patch<kPerLane, 1>(element_of(bias, tile.batch, tile.row + row, tile.col + lane),
                                                32 * bias.col_stride, count);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) store(scratch_ + (32 * i + lane), Fragment<float, 1>{{values.at[i][0]}});
    __syncwarp();
  }

  PLUMB_DEVICE void add_staged_bias(Accumulator<Cols>& sums, const Finishing& to) const {
    const int lane = ptx::lane_index();
    if (to.bias_by_row()) {
      const float bias[] = {load<1>(scratch_ + lane / 4).get(0), load<1>(scratch_ + (lane / 4 + 8)).get(0)};
#pragma unroll
      for (int i = 0; i < sums.kCount; ++i) sums.words[i] = __fmaf_rn(to.factors.alpha, sums.words[i], bias[i / 2 % 2]);
      return;
    }
    add_column_bias(sums, to.factors.alpha, scratch_);
  }

  PLUMB_DEVICE void prefetch_c(const Operand& c, const OutputTile& tile) const {
    const int lane = ptx::lane_index();
    const int row = rows_.tile_row(lane % 16);
    if (row >= tile.rows) return;
#pragma unroll 1
    for (int col = lane / 16 * 32; col < tile.cols; col += 64) {
      prefetch(unsafe_assume<std::byte, Space::global>(c.address_of(tile.batch, tile.row + row, tile.col + col)));
    }
  }

  template <DType Type>
  PLUMB_DEVICE void start_writing(const Accumulator<Cols>& sums, const Operand& d, const OutputTile& tile) {
    typename RowWriter<Cols, ScratchBytes>::EightRows halves[2];
    pack_rows<Type>(sums, halves);
    const auto corner = unsafe_assume<std::uint16_t, Space::global>(d.address_of(tile.batch, tile.row, tile.col));
    writer.start(halves[0], halves[1], corner, d.row_stride, tile);
  }

  WarpRows rows_;
  PiecePtr scratch_;
};

}  // namespace plumb::detail
