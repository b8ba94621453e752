// Like StandardEpilogue, but each tile brings its own output, and it is the transposed ones that are written in the
// background.
#pragma once

#include "kernels/grouped/column_writer.cuh"
#include "kernels/grouped/walk.cuh"
#include "plumb/gemm/finish_warp.cuh"

namespace plumb::detail {

class GroupedEpilogue {
  using Sums = Accumulator<kWidestGroupTile>;

 public:
  using Params = NoParams;

  PLUMB_DEVICE GroupedEpilogue(const Params& /*params*/, const GridToken& /*waited*/, WarpRows rows, Scratch scratch)
      : rows_(rows), scratch_(scratch.as<float>()), writer_(rows.first >> 4, scratch) {}

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return writer_.busy(); }

  PLUMB_DEVICE void advance() {
    if (writer_.busy()) writer_.advance();
  }

  PLUMB_DEVICE void finish() {
#pragma unroll 1
    while (writer_.busy()) writer_.advance();
  }

  /// Runs while the tile's last wgmmas do, and so hides the latency of the scalars and the bias.
  PLUMB_DEVICE void prepare(const GroupedWork& work) {
    finish();
    __syncwarp();
    const Output& output = work.queued.output;
    const OutputTile& tile = work.queued.item.output;
    factors_ = read_factors(output);
    background_ = work.queued.transposed && in_registers(output, factors_) && output.bias.row_stride == 0 &&
                  output.d.address % 16 == 0 && (output.d.row_stride | tile.rows) % 8 == 0;
    bias_ = {{{kNoBias}, {kNoBias}}};
    if (background_ && output.bias.present()) {
      const int row = rows_.first + ptx::lane_index() / 4;
      bias_ = load_patch<2, 1>(output.bias.type, output.bias.address_of(0, 0, tile.row + row),
                               8 * output.bias.col_stride, (tile.rows - row + 7) >> 3);
    }
  }

  PLUMB_DEVICE void take(Sums& sums, const GroupedWork& work) {
    const Output& output = work.queued.output;
    const OutputTile tile = work.queued.item.output;
    if (!background_) {
      finish_warp(sums, output, work.queued.transposed, factors_, tile, rows_, 0, scratch_);
      writer_.forget();
      return;
    }
    if (output.bias.present() || factors_.alpha != 1) {
#pragma unroll
      for (int i = 0; i < Sums::kCount; ++i)
        sums.words[i] = __fmaf_rn(factors_.alpha, sums.words[i], bias_.at[i / 2 % 2][0]);
    }
    if (output.activation == Activation::relu) {
#pragma unroll
      for (float& sum : sums.words) sum = ptx::max_nan(sum, 0);
    }
    if (output.d.type == DType::bf16) return start_writing<DType::bf16>(sums, output.d, tile);
    start_writing<DType::f16>(sums, output.d, tile);
  }

 private:
  template <DType Type>
  PLUMB_DEVICE void start_writing(const Sums& sums, const Operand& d, const OutputTile& tile) {
    ColumnWriter::Half halves[2];
#pragma unroll
    for (int i = 0; i < Sums::kCount / 2; ++i)
      halves[i / 32].words[i % 32] = pack(Type, sums.words[2 * i], sums.words[2 * i + 1]);
    const int first = rows_.first & ~63;
    const auto pitch = (d.row_stride >> 3) * Constant<8>{};
    const auto corner =
        unsafe_assume<std::uint16_t, Space::global>(d.address) + (tile.col * pitch + (tile.row + first));
    writer_.start(halves[0], halves[1], corner.template align_down<16>(), pitch, tile.cols, tile.rows - first);
  }

  WarpRows rows_;
  PiecePtr scratch_;
  ColumnWriter writer_;
  Factors factors_;
  Patch<2, 1> bias_;
  bool background_ = false;
};

}  // namespace plumb::detail
