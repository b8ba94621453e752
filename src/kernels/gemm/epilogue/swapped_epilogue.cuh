// Like StandardEpilogue, but it is the transposed tiles that are written in the background.
#pragma once

#include "kernels/gemm/epilogue/column_writer.cuh"
#include "plumb/gemm/finish_warp.cuh"

namespace plumb::detail {

template <int Cols, int ScratchBytes>
class SwappedEpilogue {
 public:
  using Params = Destination;

  PLUMB_DEVICE SwappedEpilogue(const Destination& destination, const GridToken& waited, WarpRows rows, Scratch scratch)
      : destination_(destination),
        waited_(waited),
        rows_(rows),
        scratch_(scratch.as<float>()),
        writer_(rows.first >> 4, scratch) {}

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return writer_.busy(); }
  PLUMB_DEVICE void finish() { writer_.finish(); }

  PLUMB_DEVICE void advance() {
    if (busy()) writer_.advance();
  }

  PLUMB_DEVICE void prepare(const WorkItem& work) {
    finish();
    const OutputTile& tile = work.output;
    const auto d = aligned_rows<Half>(output().d.from(tile.batch, 0, 0));
    background_ = destination_.transposed && tile.partial < 0 && in_registers(output(), factors_) &&
                  output().bias.row_stride == 0 && d && tile.rows % 8 == 0;
    writer_.aim(d.value_or(AlignedRows<Half>{}), orient(tile, true), 0);
    bias_ = {{{kNoBias}, {kNoBias}}};
    if (background_ && output().bias.present()) {
      const int row = rows_.first + ptx::lane_index() / 4;
      bias_ = load_patch<2, 1>(element_of(output().bias, tile.batch, 0, tile.row + row), 8 * output().bias.col_stride,
                               (tile.rows - row + 7) >> 3);
    }
  }

  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const WorkItem& work) {
    if (background_) return writer_.start(sums, output(), factors_.alpha, bias_);
    finish_warp(sums, destination_.output_for(work.output, waited_), destination_.transposed, factors_, work.output,
                rows_, 0, scratch_);
    writer_.forget();
  }

 private:
  [[nodiscard]] PLUMB_DEVICE const Output& output() const { return destination_.outputs[0].open(waited_); }

  const Destination& destination_;
  const GridToken& waited_;
  WarpRows rows_;
  PiecePtr scratch_;
  ColumnWriter<Cols, ScratchBytes, false> writer_;
  Factors factors_ = read_factors(output());
  Patch<2, 1> bias_;
  bool background_ = false;
};

}  // namespace plumb::detail
