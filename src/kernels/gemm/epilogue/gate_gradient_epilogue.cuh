// The epilogue of dY W_down in a layer's backward pass: it differentiates the gate, as GateGradient describes, during
// the next tile's first steps. After each step a thread takes a turn, with one chunk of one row.
#pragma once

#include "kernels/gemm/epilogue/gate.cuh"
#include "kernels/gemm/epilogue/staged_columns.cuh"
#include "plumb/gemm/work.hpp"
#include "steps/grouped.hpp"
#include "steps/moe.hpp"

namespace plumb::detail {

struct GatesAndUps {
  Chunk gates, ups;
};

/// From two neighbouring chunks of interleaved values.
PLUMB_DEVICE GatesAndUps unwoven(const GatesAndUps& woven) {
  GatesAndUps halves;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Chunk& own = i < 2 ? woven.gates : woven.ups;
    halves.gates.words[i] = __byte_perm(own.words[2 * i % 4], own.words[2 * i % 4 + 1], 0x5410);
    halves.ups.words[i] = __byte_perm(own.words[2 * i % 4], own.words[2 * i % 4 + 1], 0x7632);
  }
  return halves;
}

PLUMB_DEVICE GatesAndUps woven(const GatesAndUps& halves) {
  GatesAndUps woven;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    (i < 4 ? woven.gates : woven.ups).words[i % 4] =
        __byte_perm(halves.gates.words[i / 2], halves.ups.words[i / 2], i % 2 == 0 ? 0x5410 : 0x7632);
  }
  return woven;
}

template <DType Type>
PLUMB_DEVICE bool is_finite(const GatesAndUps& pre) {
  constexpr std::uint32_t kExponents = Type == DType::bf16 ? 0x7F807F80 : 0x7C007C00;
  const auto carry = [](std::uint32_t pair) { return (pair & kExponents) + (0x80008000 - kExponents); };
  std::uint32_t carries = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) carries |= carry(pre.gates.words[i]) | carry(pre.ups.words[i]);
  return (carries & 0x80008000) == 0;
}

struct GatePoint {
  float result;
  moe::GateSlopes slopes;
};

/// SwiGLU without options, for finite inputs. It rounds as the general form does, in half the instructions.
PLUMB_DEVICE GatePoint swiglu_at(float gate, float up) {
  const float sigmoid = sigmoid_of(gate);
  const float silu = gate * sigmoid;
  return {up * silu, {up * __fadd_rn(__fmul_rn(silu, 1 - sigmoid), sigmoid), silu}};
}

struct Differentiated {
  GatesAndUps pre_gradient;
  Chunk gated;
  float dot = 0;
};

/// `point_at(gate, up)` gives a GatePoint.
template <DType Type, class PointAt>
PLUMB_DEVICE Differentiated differentiate(PointAt point_at, const GatesAndUps& pre, const Chunk& gradient,
                                          float weight) {
  Differentiated chunk;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto point = [&](int half) {
      return point_at(half_of<Type>(pre.gates.words[i], half), half_of<Type>(pre.ups.words[i], half));
    };
    const GatePoint a = point(0), b = point(1);
    const std::uint32_t rounded = pack(Type, a.result, b.result);
    const float h[] = {half_of<Type>(rounded, 0), half_of<Type>(rounded, 1)};
    const float d[] = {half_of<Type>(gradient.words[i], 0), half_of<Type>(gradient.words[i], 1)};
    chunk.dot = fmaf(h[1], d[1], fmaf(h[0], d[0], chunk.dot));
    chunk.gated.words[i] = pack(Type, weight * h[0], weight * h[1]);
    chunk.pre_gradient.gates.words[i] = pack(Type, weight * d[0] * a.slopes.gate, weight * d[1] * b.slopes.gate);
    chunk.pre_gradient.ups.words[i] = pack(Type, weight * d[0] * a.slopes.up, weight * d[1] * b.slopes.up);
  }
  return chunk;
}

template <DType Type>
PLUMB_DEVICE Differentiated differentiate(const GateGradient& step, const GatesAndUps& pre, const Chunk& gradient,
                                          float weight) {
  if (step.plain_swiglu && is_finite<Type>(pre))
    return differentiate<Type>([](float gate, float up) { return swiglu_at(gate, up); }, pre, gradient, weight);
  const auto point_at = [&](float gate, float up) {
    const GateInputs inputs = gate_inputs(step.function, gate, up);
    return GatePoint{apply_gate(step.function, gate, up),
                     moe::slopes_of(step.function, inputs, sigmoid_of(step.function.z(inputs.g)))};
  };
  return differentiate<Type>(point_at, pre, gradient, weight);
}

/// `Ahead` loads the pre-activation a turn early. That takes registers which a gathering kernel lacks.
template <int Cols, int ScratchBytes, bool Ahead>
class GateGradientEpilogue {
  static constexpr int kTurnRows = 16;  // Eight lanes take a row.
  static constexpr int kTurnsInL2 = 3;  // Memory takes longer than a step.

 public:
  using Params = Pending<GateGradient>;

  PLUMB_DEVICE GateGradientEpilogue(const Params& params, const GridToken& waited, WarpRows rows, Scratch scratch)
      : step_(params.open(waited)), staged_(rows.first >> 4, scratch) {}

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return done_ < rows_; }

  PLUMB_DEVICE void advance() {
    if (busy()) take_turn();
  }

  PLUMB_DEVICE void finish() {
#pragma unroll 1
    while (busy()) take_turn();
  }

  /// Runs while the tile's last wgmmas do.
  template <class Work>
  PLUMB_DEVICE void prepare(const Work& work) {
    finish();
    const OutputTile& tile = work.queued.item.output;  // Its rows are the output's columns.
    const int column = staged_.first_column() + 8 * my_chunk();
    rows_ = done_ = staged_.first_column() < tile.rows ? tile.cols : 0;
    row_ = work.queued.begin + tile.col + my_row();
    end_ = column < tile.rows ? work.queued.begin + tile.col + tile.cols : 0;
    chunk_ = (tile.row + column) >> 3;
    Ahead ? fetch(row_) : ask_l2(row_);
#pragma unroll
    for (int turn = 1; turn < kTurnsInL2; ++turn) ask_l2(row_ + turn * kTurnRows);
  }

  template <class Work>
  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const Work& /*work*/) {
    staged_.start(step_.type, sums);
    done_ = 0;
  }

 private:
  PLUMB_DEVICE static int my_chunk() { return ptx::lane_index() & 7; }
  [[nodiscard]] PLUMB_DEVICE int my_row() const { return staged_.thread() >> 3; }

  PLUMB_DEVICE static auto at(const ChunkRows& matrix, int row, int chunk) {
    return matrix.first + widen(row * matrix.pitch_chunks + chunk) * Constant<8>{};
  }
  [[nodiscard]] PLUMB_DEVICE auto half_at(const ChunkRows& matrix, int row, int half) const {
    return at(matrix, row, (step_.interleaved ? 2 * chunk_ : chunk_) + step_.chunks[half]);
  }

  PLUMB_DEVICE void fetch(int row) {
    next_ = {};
    next_weight_ = 0;
    if (row >= end_) return;
    next_ = {load<8>(half_at(step_.pre_activation, row, 0)), load<8>(half_at(step_.pre_activation, row, 1))};
    next_weight_ = load(step_.row_weights + row);
  }

  PLUMB_DEVICE void ask_l2(int row) const {
    if (row >= end_) return;
    prefetch(half_at(step_.pre_activation, row, 0));
    prefetch(half_at(step_.pre_activation, row, 1));
  }

  PLUMB_DEVICE void take_turn() {
    chunk_ = ptx::opaque(chunk_);  // Or what follows from it would take registers all along.
    if (!Ahead) fetch(row_);
    staged_.enter(done_);
    const Chunk gradient = load<8>(staged_.at(done_, my_row(), chunk_ >> 1 & 3, chunk_ & 1));
    const GatesAndUps pre = step_.interleaved ? unwoven(next_) : next_;
    const float weight = next_weight_;
    if (Ahead) fetch(row_ + kTurnRows);  // Not later: ptxas waits for all loads before the next wgmma.
    ask_l2(row_ + kTurnsInL2 * kTurnRows);
    float dot = 0;
    if (row_ < end_) {
      const Differentiated chunk = step_.type == DType::bf16 ? differentiate<DType::bf16>(step_, pre, gradient, weight)
                                                             : differentiate<DType::f16>(step_, pre, gradient, weight);
      dot = chunk.dot;
      store(at(step_.gated, row_, chunk_), chunk.gated);
      if (step_.writes_pre_gradient) {
        const GatesAndUps stored = step_.interleaved ? woven(chunk.pre_gradient) : chunk.pre_gradient;
        store(half_at(step_.pre_gradient, row_, 0), stored.gates);
        store(half_at(step_.pre_gradient, row_, 1), stored.ups);
      }
    }
#pragma unroll
    for (int distance = 4; distance > 0; distance /= 2) dot += __shfl_xor_sync(~0U, dot, distance);
    static_assert(GateGradient::kDotColumns == 64);
    if ((chunk_ & 7) == 0 && row_ < end_) store(step_.dots + (std::int64_t{chunk_ >> 3} * step_.rows + row_), dot);
    row_ += kTurnRows;
    done_ += kTurnRows;
    staged_.leave(done_, !busy());
  }

  const GateGradient& step_;
  StagedColumns<Cols, ScratchBytes> staged_;
  int rows_ = 0, done_ = 0;  // The tile's.
  int row_ = 0, end_ = 0;    // This thread's, among all rows.
  int chunk_ = 0;
  GatesAndUps next_ = {};
  float next_weight_ = 0;
};

}  // namespace plumb::detail
