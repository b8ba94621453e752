// Hopper's epilogue for a kernel whose rows are those of the output.
#pragma once

#include "plumb/gemm/row_finisher.cuh"

namespace plumb::detail {

/// Tells StandardEpilogue where the tiles of a dense product go.
class DenseOutput {
 public:
  using Params = Destination;

  PLUMB_DEVICE DenseOutput(const Destination& destination, const GridToken& waited)
      : destination_(destination), waited_(waited), factors_(read_factors(output())) {}

  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): a kernel's parameters outlive the call.
  PLUMB_DEVICE static const Destination& destination_in(const Destination& params) { return params; }
  PLUMB_DEVICE static const OutputTile& tile(const WorkItem& work) { return work.output; }
  PLUMB_DEVICE static void look_up(const WorkItem& /*work*/) {}

  [[nodiscard]] PLUMB_DEVICE Finishing finishing(const WorkItem& /*work*/) const {
    return {output(),
            waited_,
            factors_,
            destination_.transposed,
            destination_.plain,
            destination_.biased,
            destination_.last_in_background};
  }
  [[nodiscard]] PLUMB_DEVICE const Output& start(const WorkItem& work) const {
    return destination_.output_for(work.output, waited_);
  }

  /// Of the tile that was started last.
  [[nodiscard]] PLUMB_DEVICE std::int64_t pitch() const { return output().d.row_stride; }

 private:
  [[nodiscard]] PLUMB_DEVICE const Output& output() const { return destination_.outputs[0].open(waited_); }

  const Destination& destination_;
  const GridToken& waited_;
  Factors factors_;
};

template <int Cols, int ScratchBytes, class Outputs = DenseOutput, Spare Registers = Spare::none>
class StandardEpilogue {
  using Finisher = RowFinisher<Cols, ScratchBytes, Registers>;

 public:
  using Params = typename Outputs::Params;

  PLUMB_DEVICE StandardEpilogue(const Params& params, const GridToken& waited, WarpRows rows, Scratch scratch)
      : outputs_(params, waited), finisher_(rows, scratch) {}

  PLUMB_DEVICE static auto foresee(const Params& params, const WorkItem& first, WarpRows rows)
    requires(Registers == Spare::many)
  {
    return Finisher::foresee(Outputs::destination_in(params), first.output, rows);
  }

  PLUMB_DEVICE void begin_with(const typename Finisher::Foreseen& ahead, const WorkItem& first) {
    finisher_.begin_with(ahead, outputs_.finishing(first), first.output);
  }

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return finisher_.writer.busy(); }

  PLUMB_DEVICE void advance() {
    if (busy()) finisher_.writer.advance(outputs_.pitch());
  }

  PLUMB_DEVICE void trickle(int rows) { finisher_.writer.trickle(outputs_.pitch(), rows); }
  PLUMB_DEVICE void finish() { finisher_.writer.finish(outputs_.pitch()); }

  template <class Work>
  PLUMB_DEVICE void begin(const Work& work) {
    finisher_.begin(outputs_.finishing(work), outputs_.tile(work));
  }

  template <class Work>
  PLUMB_DEVICE void prepare(const Work& work) {
    finish();
    outputs_.look_up(work);
    finisher_.prepare(outputs_.finishing(work), outputs_.tile(work));
  }

  template <class Work>
  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const Work& work) {
    finisher_.take(sums, outputs_.finishing(work), outputs_.start(work), outputs_.tile(work), outputs_);
  }

 private:
  Outputs outputs_;
  Finisher finisher_;
};

}  // namespace plumb::detail
