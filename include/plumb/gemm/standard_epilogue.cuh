// The epilogue of plumb_matmul on Hopper. Rows of 16-bit results that need no C and no costly activation are finished
// in registers and written in the background; everything else is finished at once, through scratch.
#pragma once

#include "plumb/gemm/finish_warp.cuh"
#include "plumb/gemm/row_writer.cuh"

namespace plumb::detail {

template <int Cols, int ScratchBytes>
class StandardEpilogue {
  static_assert(kPieceBytes <= ScratchBytes);

 public:
  using Params = Destination;

  PLUMB_DEVICE StandardEpilogue(const Destination& destination, const GridToken& waited, WarpRows rows, Scratch scratch)
      : destination_(destination),
        waited_(waited),
        output_(destination.outputs[0].open(waited)),
        factors_(read_factors(output_)),
        rows_(rows),
        scratch_(scratch.as<float>()),
        writer_(rows, scratch) {}

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return writer_.busy(); }

  PLUMB_DEVICE void advance() {
    if (writer_.busy()) writer_.advance(output_.d.row_stride);
  }

  PLUMB_DEVICE void finish() {
#pragma unroll 1
    while (writer_.busy()) writer_.advance(output_.d.row_stride);
  }

  /// Runs while the tile's last wgmmas do, and so hides the latency of the bias and of C.
  PLUMB_DEVICE void prepare(const WorkItem& work) {
    const OutputTile& tile = work.output;
    finish();
    __syncwarp();
    if (tile.partial >= 0 || rows_.first >= tile.rows) return;
    if (background() && output_.bias.present()) stage_bias(tile);
    if (factors_.beta != 0 && !destination_.transposed) prefetch_c(tile);
  }

  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const WorkItem& work) {
    const OutputTile& tile = work.output;
    if (!background() || tile.partial >= 0) {
      finish_warp(sums, destination_.output_for(tile, waited_), destination_.transposed, factors_, tile, rows_, 0,
                  scratch_);
      writer_.forget();
      return;
    }
    if (output_.bias.present()) {
      add_staged_bias(sums);
    } else if (factors_.alpha != 1) {
#pragma unroll
      for (float& sum : sums.words) sum *= factors_.alpha;
    }
    if (output_.activation == Activation::relu) {
#pragma unroll
      for (float& sum : sums.words) sum = ptx::max_nan(sum, 0);
    }
    if (output_.d.type == DType::bf16) return start_writing<DType::bf16>(sums, tile);
    start_writing<DType::f16>(sums, tile);
  }

 private:
  [[nodiscard]] PLUMB_DEVICE bool background() const {
    return !destination_.transposed && in_registers(output_, factors_);
  }
  [[nodiscard]] PLUMB_DEVICE bool bias_by_row() const { return output_.bias.row_stride != 0; }

  /// Leaves in scratch the bias of each of the tile's columns, or of each of the warp's rows.
  PLUMB_DEVICE void stage_bias(const OutputTile& tile) const {
    constexpr int kPerLane = ceil_div(Cols, 32);
    const Operand& bias = output_.bias;
    const int lane = ptx::lane_index();
    const int row = bias_by_row() ? rows_.tile_row(lane % 16) : 0;
    const int count = bias_by_row() ? int{row < tile.rows} : (tile.cols - lane + 31) / 32;
    const auto values = load_patch<kPerLane, 1>(bias.type, bias.address_of(tile.batch, tile.row + row, tile.col + lane),
                                                32 * bias.col_stride, count);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) store(scratch_ + (32 * i + lane), Fragment<float, 1>{{values.at[i][0]}});
    __syncwarp();
  }

  PLUMB_DEVICE void add_staged_bias(Accumulator<Cols>& sums) const {
    const int lane = ptx::lane_index();
    if (bias_by_row()) {
      const float bias[] = {load<1>(scratch_ + lane / 4).get(0), load<1>(scratch_ + (lane / 4 + 8)).get(0)};
#pragma unroll
      for (int i = 0; i < sums.kCount; ++i) sums.words[i] = __fmaf_rn(factors_.alpha, sums.words[i], bias[i / 2 % 2]);
      return;
    }
#pragma unroll
    for (int j = 0; j < Cols / 8; ++j) {
      const auto bias = load<2>(scratch_ + (j * Constant<8>{} + lane % 4 * Constant<2>{}));
#pragma unroll
      for (int i = 4 * j; i < 4 * j + 4; ++i) sums.words[i] = __fmaf_rn(factors_.alpha, sums.words[i], bias.get(i % 2));
    }
  }

  PLUMB_DEVICE void prefetch_c(const OutputTile& tile) const {
    const int lane = ptx::lane_index();
    const int row = rows_.tile_row(lane % 16);
    if (row >= tile.rows) return;
#pragma unroll 1
    for (int col = lane / 16 * 32; col < tile.cols; col += 64) {
      ptx::prefetch_l2(output_.c.address_of(tile.batch, tile.row + row, tile.col + col));
    }
  }

  template <DType Type>
  PLUMB_DEVICE void start_writing(const Accumulator<Cols>& sums, const OutputTile& tile) {
    typename RowWriter<Cols, ScratchBytes>::EightRows halves[2];
#pragma unroll
    for (int i = 0; i < sums.kCount; i += 2)
      halves[i / 2 % 2].words[i / 4] = pack(Type, sums.words[i], sums.words[i + 1]);
    const auto corner =
        unsafe_assume<std::uint16_t, Space::global>(output_.d.address_of(tile.batch, tile.row, tile.col));
    writer_.start(halves[0], halves[1], corner, tile);
  }

  const Destination& destination_;
  const GridToken& waited_;
  const Output& output_;
  Factors factors_;
  WarpRows rows_;
  PiecePtr scratch_;
  RowWriter<Cols, ScratchBytes> writer_;
};

}  // namespace plumb::detail
