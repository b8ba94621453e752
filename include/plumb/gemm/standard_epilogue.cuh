// The epilogue of plumb_matmul on Hopper.
#pragma once

#include "plumb/gemm/row_finisher.cuh"

namespace plumb::detail {

template <int Cols, int ScratchBytes>
class StandardEpilogue {
 public:
  using Params = Destination;

  PLUMB_DEVICE StandardEpilogue(const Destination& destination, const GridToken& waited, WarpRows rows, Scratch scratch)
      : destination_(destination), waited_(waited), factors_(read_factors(output())), finisher_(rows, scratch) {}

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return finisher_.writer.busy(); }

  PLUMB_DEVICE void advance() {
    if (busy()) finisher_.writer.advance(output().d.row_stride);
  }

  PLUMB_DEVICE void trickle(int rows) { finisher_.writer.trickle(output().d.row_stride, rows); }
  PLUMB_DEVICE void finish() { finisher_.writer.finish(output().d.row_stride); }

  PLUMB_DEVICE void prepare(const WorkItem& work) {
    finish();
    finisher_.prepare(finishing(), work.output);
  }

  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const WorkItem& work) {
    finisher_.take(sums, finishing(), destination_.output_for(work.output, waited_), work.output);
  }

 private:
  [[nodiscard]] PLUMB_DEVICE const Output& output() const { return destination_.outputs[0].open(waited_); }
  [[nodiscard]] PLUMB_DEVICE Finishing finishing() const {
    return {output(), factors_, destination_.transposed, destination_.plain};
  }

  const Destination& destination_;
  const GridToken& waited_;
  Factors factors_;
  RowFinisher<Cols, ScratchBytes> finisher_;
};

}  // namespace plumb::detail
