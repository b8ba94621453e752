// Finishes a warp's rows of sums. Most results of 16 bits are finished in registers, and then written at once
// or in the background. Everything else goes through finish_warp().
#pragma once

#include <utility>

#include "plumb/gemm/chunk_writer.cuh"
#include "plumb/gemm/finish_in_place.cuh"

namespace plumb::detail {

/// Where a tile goes, and what becomes of its sums.
struct Finishing {
  const Output& output;
  const GridToken& waited;
  Factors factors;
  bool transposed;
  bool plain;           ///< As in Destination: one test in place of a dozen, between two tiles.
  bool biased = false;  ///< Likewise, as is the next.
  bool last_in_background = false;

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

/// The registers that a main loop leaves. A few hold the bias from before a tile's first step. With many, the tile's
/// way is chosen then too, and a narrow one's C is loaded.
enum class Spare : std::uint8_t { none, few, many };

template <int Cols, int ScratchBytes, Spare Registers>
class RowFinisher {
  static_assert(kPieceBytes <= ScratchBytes);
  using EightRows = typename StagedRows<Cols>::EightRows;
  static constexpr bool kEarly = Registers == Spare::many;
  static constexpr bool kHoldsBias = Registers != Spare::none;
  static constexpr bool kHoldsC = kEarly && Cols <= 96;
  using Chunks = ChunkWriter<Cols, ScratchBytes>;
  using Held = HeldC<kHoldsC ? Cols : 8>;

  /// Each lane takes a chunk of the tile's columns, or of the warp's rows.
  struct BiasAim {
    Early<Ptr<Half, Space::global, 16>> from;
    bool inside;
  };

 public:
  RowWriter<Cols, ScratchBytes> writer;

  PLUMB_DEVICE RowFinisher(WarpRows rows, Scratch scratch) : writer(rows, scratch), rows_(rows), scratch_(scratch) {}

  /// What begin() would work out for a tile of the usual kind. It takes about as long as the first loads do.
  struct Foreseen {
    bool usual;
    typename Chunks::Aim d;
    BiasAim bias;
    typename Held::Aim c;
  };

  /// May precede the grid wait.
  PLUMB_DEVICE static Foreseen foresee(const Destination& to, const OutputTile& tile, WarpRows rows) {
    const bool adds_c = !to.plain && !to.biased;
    if (!to.foreseen || tile.partial >= 0 || !is_written_at_once(to, tile) || (adds_c && !kHoldsC)) return {};
    Foreseen ahead{true, Chunks::aim_at(to.chunks_of_d.early(), to.transposed, tile, rows)};
    if (to.biased) ahead.bias = aim_at_bias(to.chunks_of_term.early(), to.transposed, tile, rows);
    if (adds_c) ahead.c = Held::aim_at(to.chunks_of_term.early(), tile, rows);
    return ahead;
  }

  /// In place of the next begin().
  PLUMB_DEVICE void begin_with(const Foreseen& ahead, const Finishing& to, const OutputTile& tile) {
    request_bias(ahead.bias, to.waited);
    if (kHoldsC && !to.plain && !to.biased) c_.request(ahead.c, to.waited);
    chunks_.take(ahead.d, to.waited);
    way_ = to.transposed ? Way::columns : Way::rows;
    adjusts_ = !to.plain && rows_.first < tile.rows;
    begun_ = ahead.usual;
  }

  /// Before the tile's first step, it asks for the bias and for C.
  PLUMB_DEVICE void begin(const Finishing& to, const OutputTile& tile) {
    if (kEarly && std::exchange(begun_, false)) return;
    if (kEarly && !is_routine(to, tile)) choose(to, tile);
    c_ = {};
    bias_ = {};
    if (to.plain || tile.partial >= 0 || rows_.first >= tile.rows) return;
    if (const auto bias = aligned_rows<Half>(to.output.bias); kHoldsBias && to.biased && bias)
      return request_bias(aim_at_bias(*bias, to.transposed, tile, rows_), to.waited);
    const int lane = epilogue_lane();
    const auto place = [&](const Operand& own, int row, int col) {
      return unsafe_assume<std::byte, Space::global>(
          to.oriented(own).address_of(tile.batch, tile.row + row, tile.col + col));
    };
    if (to.output.bias.present()) prefetch(place(to.output.bias, rows_.first, min(8 * lane, tile.cols - 1)));
    if constexpr (kHoldsC) {
      if (const auto c = aligned_rows<Half>(to.output.c); adjusts_ && to.factors.beta != 0 && c)
        return c_.request(Held::aim_at(*c, tile, rows_), to.waited);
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
    writer.forget();
    staged_c_ = {};
    if (is_routine(to, tile)) return;
    if (!kEarly) choose(to, tile);
    if (!adjusts_) return;
    if (kHoldsBias && to.biased) return stage_held_bias(to.output.bias.type);
    if (to.output.bias.present()) return stage_bias(to, tile);
    if (const auto c = aligned_rows<Half>(to.output.c); requests_c_early(to) && to.factors.beta != 0 && c)
      staged_c_.request(*c, tile, rows_, scratch_.as<Half>());
  }

  /// `now` is the output, or that of partial sums. `outputs` may keep() sums that are finished in registers, just
  /// before their activation.
  template <class Outputs>
  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const Finishing& to, const Output& now, const OutputTile& tile,
                         [[maybe_unused]] const Outputs& outputs) {
    writer.forget();
    if (is_routine(to, tile)) {
      if (to.output.d.type == DType::bf16) return write_in_background<DType::bf16>(sums, to.output.d, tile);
      return write_in_background<DType::f16>(sums, to.output.d, tile);
    }
    if (way_ == Way::piecewise) return finish_warp(sums, now, to.transposed, to.factors, tile, rows_, 0, floats());
    if (adjusts_) {
      add_terms(sums, to, tile);
      if constexpr (requires { Outputs::kKeeps; }) outputs.keep(sums, tile, rows_, scratch_.as<Half>(), to.waited);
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
    const bool can_wait = RowWriter<Cols, ScratchBytes>::kInBulk || !is_written_at_once(to, tile);
    return Cols > 128 && to.plain && !to.transposed && tile.partial < 0 && can_wait;
  }

  /// A wide tile leaves in the background, if another follows.
  PLUMB_DEVICE static bool is_written_at_once(const auto& to, const OutputTile& tile) {
    return to.transposed || Cols <= 128 || (tile.last && !to.last_in_background);
  }

  /// A bias would need the same scratch.
  PLUMB_DEVICE static bool requests_c_early(const Finishing& to) {
    return Registers != Spare::none && !kHoldsC && !to.output.bias.present();
  }

  PLUMB_DEVICE void choose(const Finishing& to, const OutputTile& tile) {
    chunks_ = {};
    Way way = Way::piecewise;
    if (tile.partial < 0 && (to.plain || to.biased || to.in_place(tile))) {
      const bool at_once =
          is_written_at_once(to, tile) && chunks_.aim(to.output.d, to.transposed, tile, rows_, to.waited);
      if (at_once || !to.transposed) way = at_once ? (to.transposed ? Way::columns : Way::rows) : Way::background;
    }
    way_ = kEarly ? static_cast<Way>(ptx::opaque(static_cast<int>(way))) : way;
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
      StagedC<Cols> staged = staged_c_;
      if (!requests_c_early(to)) staged.request(*c, tile, rows_, scratch_.as<Half>());
      staged.add_to(sums, beta, to.output.c.type, scratch_.as<Half>());
    }
  }

  PLUMB_DEVICE static BiasAim aim_at_bias(EarlyRows bias, bool transposed, const OutputTile& tile, WarpRows rows) {
    const int lane = epilogue_lane();
    const int first = transposed ? tile.row + rows.first : tile.col;
    const int count = transposed ? min(16, tile.rows - rows.first) : tile.cols;
    return {opaque(bias.at(tile.batch, 0, ((first >> 3) + lane) * Constant<8>{})), 8 * lane < count};
  }

  PLUMB_DEVICE void request_bias(const BiasAim& aim, const GridToken& waited) {
    if (aim.inside) bias_ = load<8>(aim.from.open(waited));
  }

  PLUMB_DEVICE void stage_held_bias(DType type) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Fragment<float, 4> values;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Half bits = bias_.get(4 * half + i);
        values.words[i] = type == DType::bf16 ? ptx::unpack_bf16(bits) : ptx::unpack_f16(bits);
      }
      store(floats() + (2 * epilogue_lane() + half) * Constant<4>{}, values);
    }
    __syncwarp();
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
  Chunks chunks_;
  Fragment<Half, 8> bias_ = {};
  Held c_;
  StagedC<Cols> staged_c_;
  Way way_ = Way::piecewise;
  bool adjusts_ = false;  ///< There is more to do than rounding.
  bool begun_ = false;
};

}  // namespace plumb::detail
