// The wide FP8 kernel's epilogue under a gate. A tile waits in scratch, and each step of the next gates a little of it
// while the tensor cores are busy.
#pragma once

#include "kernels/gemm/epilogue/gate.cuh"
#include "kernels/gemm/sm90/grouped_scheduler.cuh"
#include "plumb/gemm/row_finisher.cuh"

namespace plumb::detail {

template <int Cols, int ScratchBytes>
class GatedRowEpilogue {
  static constexpr int kBand = Cols / 2;
  static constexpr int kPairs = 8;  // A lane's, in each step.
  static constexpr int kLanesPerRow = kBand / kPairs;
  static constexpr int kRowsPerTurn = 32 / kLanesPerRow;
  using Staged = StagedRows<Cols>;
  static_assert(16 * Staged::kPitch * sizeof(Half) <= ScratchBytes);

 public:
  using Params = GateParams;

  PLUMB_DEVICE GatedRowEpilogue(const Params& gate, const GridToken& waited, WarpRows rows, Scratch scratch)
      : gate_(gate), waited_(waited), first_row_(rows.first), scratch_(scratch) {}

  PLUMB_DEVICE void trickle(int /*rows*/) {
    if (row_ < end_row_) write_pairs();
  }

  PLUMB_DEVICE void finish() {
#pragma unroll 1
    while (row_ < end_row_) write_pairs();
  }

  /// Leaves in scratch the bias of each of the tile's columns.
  template <class Work>
  PLUMB_DEVICE void prepare(const Work& work) {
    finish();
    __syncwarp();
    const Operand& bias = work.queued.output.bias;
    if (!bias.present()) return;
    const OutputTile& tile = work.queued.item.output;
    const int lane = ptx::lane_index();
#pragma unroll
    for (int band = 0; band < 2; ++band) {
      const int col = gate_.bands().row<kBand>(tile.col, band) + lane;
      const auto values = load_patch<kBand / 32, 1>(element_of(bias, 0, 0, col), 32 * bias.col_stride,
                                                    (gate_.bands().last_row(tile.col + tile.cols) - col + 32) >> 5);
#pragma unroll
      for (int i = 0; i < kBand / 32; ++i)
        store(scratch_.as<float>() + (kBand * band + 32 * i + lane), values.at[i][0]);
    }
    __syncwarp();
  }

  template <class Work>
  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const Work& work) {
    if (work.queued.output.bias.present()) add_column_bias(sums, 1, scratch_.as<float>());
    with_half_type(gate_, [&]<DType Type>() PLUMB_INLINE_LAMBDA { stage<Type>(sums); });

    const OutputTile& tile = work.queued.item.output;
    const int row = ptx::lane_index() / kLanesPerRow;
    const auto pair = ptx::lane_index() % kLanesPerRow * Constant<kPairs>{};
    const int first = work.queued.begin + tile.row;
    from_ = scratch_.as<Half>() + (row * Constant<Staged::kPitch>{} + (gate_.interleaved() ? 2 : 1) * pair);
    pair_ = (tile.col >> 4) * Constant<kPairs>{} + pair;
    row_ = first + first_row_ + row;
    end_row_ = 2 * pair.value() < tile.cols ? first + min(first_row_ + 16, tile.rows) : 0;
  }

 private:
  template <DType Type>
  PLUMB_DEVICE void stage(const Accumulator<Cols>& sums) const {
    typename Staged::EightRows halves[2];
    pack_rows<Type>(sums, halves);
    Staged::template stage<0>(scratch_.as<Half>(), halves[0]);
    Staged::template stage<8>(scratch_.as<Half>(), halves[1]);
  }

  PLUMB_DEVICE void write_pairs() {
    const auto x = load<kPairs>(from_);
    const auto y = load<kPairs>(from_ + (gate_.interleaved() ? 1 : kLanesPerRow) * Constant<kPairs>{});
    if (gate_.writes_d) {
      store(element_at<Half>(gate_.d.open(waited_), row_, gate_.column(pair_, 0)), x);
      store(element_at<Half>(gate_.d.open(waited_), row_, gate_.column(pair_, 1)), y);
    }
    const PackedRun results = apply_gate(gate_, gate_.type, x, y);
    store(element_at<Half>(gate_.gated.open(waited_), row_, pair_), results);
    from_ = from_ + Constant<kRowsPerTurn * Staged::kPitch>{};
    row_ += kRowsPerTurn;
  }

  const GateParams& gate_;
  const GridToken& waited_;
  int first_row_;
  Scratch scratch_;
  Ptr<Half, Space::shared, 2 * kPairs> from_;
  Multiple<kPairs> pair_;
  int row_ = 0, end_row_ = 0;  // This lane's, among all groups' rows.
};

}  // namespace plumb::detail
