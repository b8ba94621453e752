// The wide FP8 kernel's epilogue under a gate. A tile's results are one block of FP8 wide, so it can quantise them too.
#pragma once

#include "kernels/convert/run.cuh"
#include "kernels/gemm/epilogue/gate.cuh"
#include "kernels/gemm/sm90/grouped_scheduler.cuh"
#include "plumb/gemm/row_finisher.cuh"

namespace plumb::detail {

template <int Cols, int ScratchBytes>
class GatedRowEpilogue {
  static constexpr int kBand = Cols / 2;
  static constexpr int kPairs = 8;  // In a run, of which a lane takes two in each turn.
  static constexpr int kLanesPerRow = convert::kRunsPerLine;
  static_assert(kBand == convert::kLineLength);
  using Staged = StagedRows<Cols>;
  static_assert(16 * Staged::kPitch * sizeof(Half) <= ScratchBytes);

 public:
  using Params = GateParams;

  PLUMB_DEVICE GatedRowEpilogue(const Params& gate, const GridToken& waited, WarpRows rows, Scratch scratch)
      : gate_(gate), waited_(waited), first_row_(rows.first), scratch_(scratch) {}

  /// Leaves in scratch the bias of each of the tile's columns. The lanes have met since they read it, to free a stage.
  template <class Work>
  PLUMB_DEVICE void prepare(const Work& work) {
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
    const int lane = epilogue_lane(), rows = tile.cols > 0 ? min(16, tile.rows - first_row_) : 0;
    const auto first_pair = (tile.col >> 8) * Constant<kBand>{};
#pragma unroll 1
    for (int first = 0; first < rows; first += 32 / kLanesPerRow) {
      const int line = first + lane / kLanesPerRow, row = work.queued.begin + tile.row + first_row_ + line;
      const Share share{.row = row, .first_pair = first_pair, .pairs = line < rows ? gate_.pairs : 0};
      with_half_type(gate_, [&]<DType Type>() PLUMB_INLINE_LAMBDA {
        const Results results = gate<Type>(share, line);
        gate_.quantizes ? write_codes<Type>(share, results) : write(share, results);
      });
    }
  }

 private:
  using Results = Fragment<Half, 2 * kPairs>;

  /// A lane's two runs of pairs, which lie in one row, half a tile apart.
  struct Share {
    int row;  ///< Among all groups' rows.
    Multiple<kBand> first_pair;
    int pairs;  ///< That the row has.

    PLUMB_DEVICE static Multiple<kPairs> in_tile(int run) {
      return (run * kLanesPerRow + ptx::lane_index() % kLanesPerRow) * Constant<kPairs>{};
    }
    [[nodiscard]] PLUMB_DEVICE Multiple<kPairs> pair(int run) const { return first_pair + in_tile(run); }
    [[nodiscard]] PLUMB_DEVICE bool has(int run) const { return pair(run).value() < pairs; }
  };

  template <DType Type>
  PLUMB_DEVICE void stage(const Accumulator<Cols>& sums) const {
    typename Staged::EightRows halves[2];
    pack_rows<Type>(sums, halves);
    Staged::template stage<0>(scratch_.as<Half>(), halves[0]);
    Staged::template stage<8>(scratch_.as<Half>(), halves[1]);
  }

  template <DType Type>
  [[nodiscard]] PLUMB_DEVICE Results gate(const Share& share, int line) const {
    PackedRun x[2], y[2];
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      const auto from = scratch_.as<Half>() +
                        (line * Constant<Staged::kPitch>{} + (gate_.interleaved() ? 2 : 1) * Share::in_tile(run));
      x[run] = load<kPairs>(from);
      y[run] = load<kPairs>(from + (gate_.interleaved() ? 1 : kBand / kPairs) * Constant<kPairs>{});
    }
#pragma unroll
    for (int run = 0; gate_.writes_d && run < 2; ++run) {
      if (!share.has(run)) break;
      store(element_at<Half>(gate_.d.open(waited_), share.row, gate_.column(share.pair(run), 0)), x[run]);
      store(element_at<Half>(gate_.d.open(waited_), share.row, gate_.column(share.pair(run), 1)), y[run]);
    }
    Results results;
#pragma unroll
    for (int run = 0; run < 2; ++run) results.set_run(run, apply_gate_as<Type>(gate_, x[run], y[run]));
    return results;
  }

  PLUMB_DEVICE void write(const Share& share, const Results& results) const {
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      if (share.has(run))
        store(element_at<Half>(gate_.gated.open(waited_), share.row, share.pair(run)),
              results.template run<kPairs>(run));
    }
  }

  /// With the arithmetic of the conversion kernels, and so with their bits.
  template <DType Type>
  PLUMB_DEVICE void write_codes(const Share& share, Results results) const {
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      if (!share.has(run)) results.set_run(run, PackedRun{});
    }
    const convert::Run values = convert::widen_run<Type>(results);
    const float scale = convert::e4m3_scale_of_half(convert::largest_in_line(values));
    const auto codes = convert::fp8_codes(values, scale, DType::e4m3);
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      if (share.has(run))
        store(element_at<Byte>(gate_.gated.open(waited_), share.row, share.pair(run)), codes.template run<kPairs>(run));
    }
    if (share.has(0) && Share::in_tile(0).value() == 0)
      store(gate_.scales.open(waited_) + (share.first_pair.value() / kBand * gate_.scale_pitch + share.row), scale);
  }

  const GateParams& gate_;
  const GridToken& waited_;
  int first_row_;
  Scratch scratch_;
};

}  // namespace plumb::detail
