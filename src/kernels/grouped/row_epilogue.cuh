// StandardEpilogue for tiles that each bring their own output, in a kernel whose rows are those of the groups.
#pragma once

#include "kernels/grouped/walk.cuh"
#include "plumb/gemm/row_finisher.cuh"

namespace plumb::detail {

template <int Cols, int ScratchBytes>
class GroupedRowEpilogue {
 public:
  using Params = GateParams;  ///< Never a gate.

  PLUMB_DEVICE GroupedRowEpilogue(const Params& /*params*/, const GridToken& /*waited*/, WarpRows rows, Scratch scratch)
      : finisher_(rows, scratch) {}

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return finisher_.writer.busy(); }

  PLUMB_DEVICE void advance() {
    if (busy()) finisher_.writer.advance(pitch_);
  }

  PLUMB_DEVICE void trickle(int rows) { finisher_.writer.trickle(pitch_, rows); }
  PLUMB_DEVICE void finish() { finisher_.writer.finish(pitch_); }

  template <class Work>
  PLUMB_DEVICE void prepare(const Work& work) {
    finish();
    if (!work.queued.plain) factors_ = read_factors(work.queued.output);
    finisher_.prepare({work.queued.output, factors_, work.queued.transposed, work.queued.plain}, tile_of(work.queued));
  }

  template <class Work>
  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const Work& work) {
    const Output& output = work.queued.output;
    pitch_ = output.d.row_stride;
    finisher_.take(sums, {output, factors_, work.queued.transposed, work.queued.plain}, output, tile_of(work.queued));
  }

 private:
  /// With what is always so as constants.
  PLUMB_DEVICE static OutputTile tile_of(const QueuedWork& work) {
    const OutputTile& tile = work.item.output;
    return {.batch = 0, .row = tile.row, .col = tile.col, .rows = tile.rows, .cols = tile.cols, .partial = -1};
  }

  RowFinisher<Cols, ScratchBytes> finisher_;
  Factors factors_;
  std::int64_t pitch_ = 0;
};

}  // namespace plumb::detail
