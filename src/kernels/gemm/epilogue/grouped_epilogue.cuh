// Like StandardEpilogue, but each tile brings its own output, and it is the transposed ones that are written in the
// background.
#pragma once

#include "kernels/gemm/epilogue/column_writer.cuh"
#include "kernels/gemm/sm90/grouped_scheduler.cuh"
#include "plumb/gemm/finish_warp.cuh"

namespace plumb::detail {

template <int Cols, int ScratchBytes, bool MayGate>
class GroupedEpilogue {
  using Sums = Accumulator<Cols>;

 public:
  using Params = GateParams;

  PLUMB_DEVICE GroupedEpilogue(const Params& gate, const GridToken& waited, WarpRows rows, Scratch scratch)
      : gate_(gate), rows_(rows), scratch_(scratch.as<float>()), writer_(rows.first >> 4, scratch, gate, waited) {}

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return writer_.busy(); }

  PLUMB_DEVICE void advance() {
    if (writer_.busy()) writer_.advance();
  }

  PLUMB_DEVICE void finish() { writer_.finish(); }

  /// Runs while the tile's last wgmmas do, and so hides the latency of the scalars, the bias and the addresses.
  template <class Work>
  PLUMB_DEVICE void prepare(const Work& work) {
    finish();
    __syncwarp();
    const Output& output = work.queued.output;
    const OutputTile& tile = work.queued.item.output;
    factors_ = read_factors(output);
    const auto d = aligned_rows<Half>(output.d.from(0, 0, 0));
    background_ = work.queued.transposed && in_registers(output, factors_) && output.bias.row_stride == 0 && d &&
                  tile.rows % 8 == 0;
    writer_.aim(d.value_or(AlignedRows<Half>{}), orient(tile, true), work.queued.begin);
    bias_ = {{{kNoBias}, {kNoBias}}};
    if (background_ && output.bias.present()) {
      const int row = gate_.bands().row(tile.row, rows_.first / RowBands::kRows) + rows_.first % RowBands::kRows +
                      ptx::lane_index() / 4;
      bias_ = load_patch<2, 1>(element_of(output.bias, 0, 0, row), 8 * output.bias.col_stride,
                               (gate_.bands().last_row(tile.row + tile.rows) - row + 8) >> 3);
    }
  }

  template <class Work>
  PLUMB_DEVICE void take(Sums& sums, const Work& work) {
    const Output& output = work.queued.output;
    const OutputTile tile = work.queued.item.output;
    if (!background_) {
      finish_warp(sums, output, work.queued.transposed, factors_, tile, rows_, 0, scratch_);
      writer_.forget();
      return;
    }
    writer_.start(sums, output, factors_.alpha, bias_);
  }

 private:
  const GateParams& gate_;
  WarpRows rows_;
  PiecePtr scratch_;
  ColumnWriter<Cols, ScratchBytes, MayGate> writer_;
  Factors factors_;
  Patch<2, 1> bias_;
  bool background_ = false;
};

}  // namespace plumb::detail
