// RowWriter's counterpart for transposed sums, which are written during the next tile's first steps. A gate is applied
// on the way out, while the tensor cores are busy.
#pragma once

#include <cstdint>

#include "kernels/gemm/epilogue/gate.cuh"
#include "kernels/gemm/epilogue/staged_columns.cuh"
#include "kernels/gemm/params.hpp"
#include "plumb/ptx/thread.cuh"

namespace plumb::detail {

/// The whole warpgroup makes each call together.
template <int Rows, int ScratchBytes, bool MayGate>
class ColumnWriter {
  using Place = Ptr<Half, Space::global, 16>;

 public:
  PLUMB_DEVICE ColumnWriter(int warp, Scratch scratch) : staged_(warp, scratch) {}

  PLUMB_DEVICE ColumnWriter(int warp, Scratch scratch, const GateParams& gate, const GridToken& waited)
      : ColumnWriter(warp, scratch) {
    gate_ = &gate;
    gated_ = &gate.gated.open(waited);
  }

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return next_row_ < rows_; }

  /// Not while busy. `tile` is in the output's terms, and its columns are a multiple of 8. `begin` is the row of the
  /// gated output at which `d` starts.
  PLUMB_DEVICE void aim(const AlignedRows<Half>& d, const OutputTile& tile, int begin) {
    const int halving = gating() ? 1 : 0;
    const int first = staged_.first_column() >> halving;
    const int mine = first + 8 * my_chunk(gating());
    const auto col = (((tile.col >> halving) + mine) >> 3) * Constant<8>{};
    const int row = tile.row + my_row(gating());
    pitch_ = d.row_stride;
    to_ = d.at(0, row, (MayGate && gate_->interleaved() ? 2 : 1) * col);
    if (gating()) gated_to_ = element_at<Half>(*gated_, begin + row, col);
    rows_ = first < tile.cols >> halving ? tile.rows : 0;
    inside_ = mine < tile.cols >> halving;
    next_row_ = rows_;
  }

  /// After aim(), for an output that is in_registers(). `bias` is that of this lane's two rows of sums.
  PLUMB_DEVICE void start(Accumulator<Rows>& sums, const Output& output, float alpha, const Patch<2, 1>& bias) {
    if (output.bias.present() || alpha != 1) {
#pragma unroll
      for (int i = 0; i < sums.kCount; ++i) sums.words[i] = __fmaf_rn(alpha, sums.words[i], bias.at[i / 2 % 2][0]);
    }
    if (output.activation == Activation::relu) {
#pragma unroll
      for (float& sum : sums.words) sum = ptx::max_nan(sum, 0);
    }
    staged_.start(output.d.type, sums);
    next_row_ = 0;
  }

  PLUMB_DEVICE void finish() {
#pragma unroll 1
    while (busy()) advance();
  }

  /// Frees the registers of an idle writer for other work.
  PLUMB_DEVICE void forget() { staged_.forget(); }

  /// Only while busy.
  PLUMB_DEVICE void advance() {
    staged_.enter(next_row_);
    gating() ? write_gated() : write_plain();
    staged_.leave(next_row_, !busy());
  }

 private:
  [[nodiscard]] PLUMB_DEVICE bool gating() const { return MayGate && gate_->present(); }

  /// Eight lanes write a row, or four a gated one.
  PLUMB_DEVICE static int my_chunk(bool gated) { return ptx::lane_index() & (gated ? 3 : 7); }
  [[nodiscard]] PLUMB_DEVICE int my_row(bool gated) const { return staged_.thread() >> (gated ? 2 : 3); }

  PLUMB_DEVICE void write_plain() {
    constexpr int kPasses = 4;
    constexpr bool kHasRoom =
        Rows % 64 == 0 || 32 * (round_up<64>(Rows).value() + 3) <= ScratchBytes;  // For every pass.
    Chunk chunks[kPasses];
    const auto from = staged_.at(next_row_, my_row(false), my_chunk(false) >> 1, my_chunk(false) & 1);
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      if (kHasRoom || next_row_ + 16 * i < Rows) chunks[i] = load<8>(from + i * Constant<16 * 16>{});
    }
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      if (inside_ && next_row_ + 16 * i + my_row(false) < rows_) store(to_, chunks[i]);
      to_ = to_ + pitch_ * Constant<16>{};
    }
    next_row_ += 16 * kPasses;
  }

  PLUMB_DEVICE void write_gated() {
    const bool interleaved = gate_->interleaved();
    const int j = my_chunk(true);
    const Chunk x = load<8>(staged_.at(next_row_, my_row(true), interleaved ? j : j >> 1, interleaved ? 0 : j & 1));
    const Chunk y =
        load<8>(staged_.at(next_row_, my_row(true), interleaved ? j : 2 + (j >> 1), interleaved ? 1 : j & 1));
    if (inside_ && next_row_ + my_row(true) < rows_) {
      if (gate_->writes_d) {
        store(to_, x);
        store(to_ + (interleaved ? Multiple<8>(Constant<8>{}) : gate_->up_gap), y);
      }
      store(gated_to_, apply_gate(*gate_, gate_->type, x, y));
    }
    to_ = to_ + pitch_ * Constant<32>{};
    gated_to_ = (gated_to_.as<std::byte>() + gated_->row_stride * Constant<32>{}).as<Half>();
    next_row_ += 32;
  }

  const GateParams* gate_ = nullptr;
  const AlignedRows<std::byte>* gated_ = nullptr;
  StagedColumns<Rows, ScratchBytes> staged_;
  Place to_, gated_to_;
  Multiple<8, std::int64_t> pitch_;
  int rows_ = 0;
  int next_row_ = 0;
  bool inside_ = false;
};

}  // namespace plumb::detail
