// Finishes a warp's rows of sums. Most results of 16 bits are finished in registers, and then written at once
// or in the background. Everything else goes through finish_warp().
#pragma once

#include "plumb/gemm/chunk_writer.cuh"
#include "plumb/gemm/finish_in_place.cuh"

namespace plumb::detail {

/// Where a tile goes, and what becomes of its sums.
struct Finishing {
  const Output& output;
  Factors factors;
  bool transposed;
  bool plain;  ///< As in Destination: one test in place of a dozen, between two tiles.

  /// In the kernel's terms.
  [[nodiscard]] PLUMB_DEVICE Operand oriented(const Operand& x) const {
    return {x.address, x.batch_stride, transposed ? x.col_stride : x.row_stride,
            transposed ? x.row_stride : x.col_stride, x.type};
  }
  [[nodiscard]] PLUMB_DEVICE bool bias_by_row() const { return oriented(output.bias).row_stride != 0; }

  [[nodiscard]] PLUMB_DEVICE bool in_place(const OutputTile& tile) const {
    if (output.d.type == DType::f32 || output.d.col_stride != 1) return false;
    return factors.beta == 0 ||
           (!transposed && output.c.type != DType::f32 && tile.cols % 8 == 0 && aligned_rows<Half>(output.c));
  }
};

/// `Early` if the main loop has registers to spare, so that a tile's way can be chosen before its first step.
template <int Cols, int ScratchBytes, bool Early>
class RowFinisher {
  static_assert(kPieceBytes <= ScratchBytes);
  using EightRows = typename StagedRows<Cols>::EightRows;
  static constexpr bool kHoldsC = Early && Cols <= 128;

 public:
  RowWriter<Cols, ScratchBytes> writer;

  PLUMB_DEVICE RowFinisher(WarpRows rows, Scratch scratch) : writer(rows, scratch), rows_(rows), scratch_(scratch) {}

  /// Before the tile's first step, it asks for the bias and for C.
  PLUMB_DEVICE void begin(const Finishing& to, const OutputTile& tile) {
    if (Early) choose(to, tile);
    c_ = {};
    if (to.plain || tile.partial >= 0 || rows_.first >= tile.rows) return;
    const int lane = epilogue_lane();
    const auto place = [&](const Operand& own, int row, int col) {
      return unsafe_assume<std::byte, Space::global>(
          to.oriented(own).address_of(tile.batch, tile.row + row, tile.col + col));
    };
    if (to.output.bias.present())
      prefetch_to_l1(
          place(to.output.bias, min(rows_.tile_row(lane % 16), tile.rows - 1), min(8 * lane, tile.cols - 1)));
    if constexpr (kHoldsC) {
      if (const auto c = aligned_rows<Half>(to.output.c); adjusts_ && to.factors.beta != 0 && c)
        return c_.request(*c, tile, rows_);
    }
    const int row = rows_.tile_row(to.transposed ? 0 : lane % 16);
    if (!to.output.c.present() || row >= tile.rows) return;
#pragma unroll 1
    for (int col = to.transposed ? lane : lane / 16 * 32; col < tile.cols; col += to.transposed ? 32 : 64)
      prefetch(place(to.output.c, row, col));
  }

  /// Once the writer has finished. It runs while the tile's last wgmmas do, and so hides the latency of the bias.
  PLUMB_DEVICE void prepare(const Finishing& to, const OutputTile& tile) {
    __syncwarp();
    if (is_routine(to, tile)) return;
    if (!Early) choose(to, tile);
    if (adjusts_ && to.output.bias.present()) stage_bias(to, tile);
  }

  /// `now` is the output, or that of partial sums. Sums that are finished in registers meet `keep(rows, scratch)` just
  /// before their activation.
  template <class Keep>
  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const Finishing& to, const Output& now, const OutputTile& tile,
                         Keep keep) {
    writer.forget();
    if (is_routine(to, tile)) {
      if (to.output.d.type == DType::bf16) return write_in_background<DType::bf16>(sums, to.output.d, tile);
      return write_in_background<DType::f16>(sums, to.output.d, tile);
    }
    if (way_ == Way::piecewise) return finish_warp(sums, now, to.transposed, to.factors, tile, rows_, 0, floats());
    if (adjusts_) {
      add_terms(sums, to, tile);
      keep(rows_, scratch_.as<Half>());
      with_activation(to.output.activation, [&](auto function) PLUMB_INLINE_LAMBDA {
#pragma unroll
        for (float& sum : sums.words) sum = function(sum);
      });
    }
    if (to.output.d.type == DType::bf16) return write<DType::bf16>(sums, to, tile);
    write<DType::f16>(sums, to, tile);
  }

 private:
  enum class Way { piecewise, background, rows, columns };

  [[nodiscard]] PLUMB_DEVICE PiecePtr floats() const { return scratch_.as<float>(); }

  /// The usual wide tile, which is spared choose(): the tensor cores may be waiting. If the copy engine writes it, the
  /// last one is no exception, since the code of any other way would have to be fetched first.
  PLUMB_DEVICE static bool is_routine(const Finishing& to, const OutputTile& tile) {
    const bool can_wait = RowWriter<Cols, ScratchBytes>::kInBulk || !tile.last;
    return !Early && Cols > 128 && to.plain && !to.transposed && tile.partial < 0 && can_wait;
  }

  PLUMB_DEVICE void choose(const Finishing& to, const OutputTile& tile) {
    chunks_ = {};
    Way way = Way::piecewise;
    if (tile.partial < 0 && (to.plain || to.in_place(tile))) {
      // A wide tile leaves in the background, if another follows.
      const bool at_once =
          (to.transposed || Cols <= 128 || tile.last) && chunks_.aim(to.output.d, to.transposed, tile, rows_);
      if (at_once || !to.transposed) way = at_once ? (to.transposed ? Way::columns : Way::rows) : Way::background;
    }
    way_ = Early ? static_cast<Way>(ptx::opaque(static_cast<int>(way))) : way;
    adjusts_ = way != Way::piecewise && !to.plain && rows_.first < tile.rows;
  }

  PLUMB_DEVICE void add_terms(Accumulator<Cols>& sums, const Finishing& to, const OutputTile& tile) const {
    const auto [alpha, beta] = to.factors;
    if (to.output.bias.present()) {
      to.bias_by_row() ? add_row_bias(sums, alpha, floats()) : add_column_bias(sums, alpha, floats());
    } else if (alpha != 1) {
#pragma unroll
      for (float& sum : sums.words) sum *= alpha;
    }
    if (beta == 0) return;
    if constexpr (kHoldsC) {
      c_.add_to(sums, beta, to.output.c.type);
    } else if (const auto c = aligned_rows<Half>(to.output.c)) {
      add_c(sums, beta, to.output.c.type, *c, tile, rows_, scratch_.as<Half>());
    }
  }

  /// Leaves in scratch the bias of each of the tile's columns, or of each of the warp's rows.
  PLUMB_DEVICE void stage_bias(const Finishing& to, const OutputTile& tile) const {
    constexpr int kPerLane = ceil_div(Cols, 32);
    const Operand bias = to.oriented(to.output.bias);
    const int lane = epilogue_lane();
    const int row = to.bias_by_row() ? rows_.tile_row(lane % 16) : 0;
    const int count = to.bias_by_row() ? int{row < tile.rows} : (tile.cols - lane + 31) / 32;
    const auto values = load_patch<kPerLane, 1>(element_of(bias, tile.batch, tile.row + row, tile.col + lane),
                                                32 * bias.col_stride, count);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) store(floats() + (32 * i + lane), values.at[i][0]);
    __syncwarp();
  }

  template <DType Type>
  PLUMB_DEVICE void write(const Accumulator<Cols>& sums, const Finishing& to, const OutputTile& tile) {
    if (way_ == Way::columns) return chunks_.write_columns(Type, sums, scratch_.as<Half>());
    if (way_ == Way::rows) return chunks_.template write_rows<Type>(sums, rows_, scratch_.as<Half>());
    write_in_background<Type>(sums, to.output.d, tile);
  }

  template <DType Type>
  PLUMB_DEVICE void write_in_background(const Accumulator<Cols>& sums, const Operand& d, const OutputTile& tile) {
    EightRows halves[2];
    pack_rows<Type>(sums, halves);
    const auto corner = unsafe_assume<Half, Space::global>(d.address) +
                        (tile.batch * d.batch_stride + tile.row * d.row_stride + tile.col);
    writer.start(halves[0], halves[1], corner, d.row_stride, tile);
  }

  WarpRows rows_;
  Scratch scratch_;
  ChunkWriter<Cols, ScratchBytes> chunks_;
  HeldC<kHoldsC ? Cols : 8> c_;
  Way way_ = Way::piecewise;
  bool adjusts_ = false;  ///< There is more to do than rounding.
};

}  // namespace plumb::detail
