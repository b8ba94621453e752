// Finishes a warp's rows of sums. Most results of 16 bits are finished in registers, and then written in the background
// or, if they are transposed, at once. Everything else goes through finish_warp().
#pragma once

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
    if (tile.partial >= 0 || output.d.type == DType::f32 || output.d.col_stride != 1) return false;
    if (transposed) return factors.beta == 0 && tile.rows % 8 == 0 && aligned_rows<Half>(output.d);
    return factors.beta == 0 || (output.c.type != DType::f32 && tile.cols % 8 == 0 && aligned_rows<Half>(output.c));
  }
};

/// Into the upper eight rows and the lower.
template <DType Type, int Count, class EightRows>
PLUMB_DEVICE void pack_rows(const Fragment<float, Count>& sums, EightRows (&halves)[2]) {
#pragma unroll
  for (int i = 0; i < Count; i += 2) halves[i / 2 % 2].words[i / 4] = pack(Type, sums.words[i], sums.words[i + 1]);
}

template <int Cols, int ScratchBytes>
class RowFinisher {
  static_assert(kPieceBytes <= ScratchBytes);
  using EightRows = typename StagedRows<Cols>::EightRows;

 public:
  RowWriter<Cols, ScratchBytes> writer;

  PLUMB_DEVICE RowFinisher(WarpRows rows, Scratch scratch) : writer(rows, scratch), rows_(rows), scratch_(scratch) {}

  /// Before the tile's first step, it asks L2 for the bias and for C.
  PLUMB_DEVICE void begin(const Finishing& to, const OutputTile& tile) const {
    if (to.plain || tile.partial >= 0 || rows_.first >= tile.rows) return;
    const int lane = epilogue_lane();
    const auto ask = [&](const Operand& own, int row, int col) {
      const Operand x = to.oriented(own);
      prefetch(unsafe_assume<std::byte, Space::global>(x.address_of(tile.batch, tile.row + row, tile.col + col)));
    };
    if (to.output.bias.present()) ask(to.output.bias, rows_.first, min(8 * lane, tile.cols - 1));
    const int row = rows_.tile_row(to.transposed ? 0 : lane % 16);
    if (!to.output.c.present() || row >= tile.rows) return;
#pragma unroll 1
    for (int col = to.transposed ? lane : lane / 16 * 32; col < tile.cols; col += to.transposed ? 32 : 64)
      ask(to.output.c, row, col);
  }

  /// Once the writer has finished. It runs while the tile's last wgmmas do, and so hides the latency of the bias.
  PLUMB_DEVICE void prepare(const Finishing& to, const OutputTile& tile) const {
    __syncwarp();
    if (!to.plain && to.output.bias.present() && rows_.first < tile.rows && to.in_place(tile)) stage_bias(to, tile);
  }

  /// `now` is the output, or that of partial sums.
  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const Finishing& to, const Output& now, const OutputTile& tile) {
    if (!to.plain || tile.partial >= 0) {
      writer.forget();
      if (!to.in_place(tile)) return finish_warp(sums, now, to.transposed, to.factors, tile, rows_, 0, floats());
      if (rows_.first < tile.rows) finish_in_place(sums, to, tile);
    }
    if (to.output.d.type == DType::bf16) return write<DType::bf16>(sums, to, tile);
    write<DType::f16>(sums, to, tile);
  }

 private:
  [[nodiscard]] PLUMB_DEVICE PiecePtr floats() const { return scratch_.as<float>(); }

  PLUMB_DEVICE void finish_in_place(Accumulator<Cols>& sums, const Finishing& to, const OutputTile& tile) const {
    const auto [alpha, beta] = to.factors;
    if (to.output.bias.present()) {
      to.bias_by_row() ? add_row_bias(sums, alpha, floats()) : add_column_bias(sums, alpha, floats());
    } else if (alpha != 1) {
#pragma unroll
      for (float& sum : sums.words) sum *= alpha;
    }
    if (const auto c = aligned_rows<Half>(to.output.c); beta != 0 && c)
      add_c(sums, beta, to.output.c.type, *c, tile, rows_, scratch_.as<Half>());
    with_activation(to.output.activation, [&](auto function) PLUMB_INLINE_LAMBDA {
#pragma unroll
      for (float& sum : sums.words) sum = function(sum);
    });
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
    const Operand& d = to.output.d;
    if (to.transposed) {
      if (const auto rows = aligned_rows<Half>(d)) write_columns<Type>(sums, *rows, tile);
      return writer.forget();
    }
    EightRows halves[2];
    pack_rows<Type>(sums, halves);
    const auto corner = unsafe_assume<Half, Space::global>(d.address_of(tile.batch, tile.row, tile.col));
    writer.start(halves[0], halves[1], corner, d.row_stride, tile);
  }

  /// The warp's rows are 32 bytes of each of the output's, which two lanes write. stmatrix turns 16 of them at a time.
  template <DType Type>
  PLUMB_DEVICE void write_columns(const Accumulator<Cols>& sums, const AlignedRows<Half>& d,
                                  const OutputTile& tile) const {
    constexpr int kBlocks = Cols / 16, kRound = 4;
    const int lane = epilogue_lane(), half = lane % 2, line = lane / 2;
    const auto in = scratch_.as<Half>() + (lane ^ (lane & 8) >> 1) * Constant<8>{};
    const auto out = scratch_.as<Half>() + (line / 8 * 16 + 8 * half + (line % 8 ^ 4 * half)) * Constant<8>{};
    auto to = d.at(tile.batch, tile.col + line, (((tile.row + rows_.first) >> 3) + half) * Constant<8>{});
    const int lines = rows_.first + 8 * half < tile.rows ? tile.cols - line : 0;
#pragma unroll
    for (int first = 0; first < kBlocks; first += kRound) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kRound && first + i < kBlocks; ++i) {
        const float* block = &sums.words[8 * (first + i)];
        Fragment<Half, 8> matrices;
#pragma unroll
        for (int w = 0; w < 4; ++w) matrices.words[w] = pack(Type, block[2 * w], block[2 * w + 1]);
        store_matrices<true>(in + i * Constant<256>{}, matrices);
      }
      __syncwarp();
      Fragment<Half, 8> chunks[kRound];
#pragma unroll
      for (int i = 0; i < kRound && first + i < kBlocks; ++i) chunks[i] = load<8>(out + i * Constant<256>{});
#pragma unroll
      for (int i = 0; i < kRound && first + i < kBlocks; ++i, to = to + 16 * d.row_stride) {
        if (16 * (first + i) < lines) store(to, chunks[i]);
      }
    }
  }

  WarpRows rows_;
  Scratch scratch_;
};

}  // namespace plumb::detail
