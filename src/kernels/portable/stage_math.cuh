// Multiplies one stage, by 2 x 4 warps. The sums keep mma.sync's layout even in FP32, so one epilogue serves all.
#pragma once

#include <cstdint>

#include "kernels/portable/stage.cuh"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/mma.cuh"
#include "plumb/ptx/thread.cuh"

namespace plumb::detail {

/// A warp's share of an M x N tile.
template <int M, int N>
struct WarpSums {
  static constexpr int kRows = M / 2;
  static constexpr int kCols = N / 4;

  Multiple<kRows> first_row;
  Multiple<kCols> first_col;
  Accumulator<kCols> bands[kRows / 16] = {};

  PLUMB_DEVICE explicit WarpSums(int warp) : first_row((warp & 1) * Constant<kRows>{}), first_col((warp >> 1) * Constant<kCols>{}) {}
};

/// 16 rows by 32 bytes of K, as one operand A of mma.sync or as two operands B.
template <bool IsA, class Tile>
PLUMB_DEVICE auto load_block(Tile tile, Multiple<16> first, int step) {
  using T = typename Tile::Element;
  const int lane = ptx::lane_index();
  const auto row_of = [&](int word) { return first + (IsA ? word % 2 : word / 2) * Constant<8>{}; };
  const auto k_of = [&](int word) { return (2 * step + (IsA ? word / 2 : word % 2)) * Constant<kChunk<T>>{}; };
  Fragment<T, kChunk<T>> block;
  if constexpr (Tile::kAlongK) {
    block = load_matrices<kChunk<T>>(tile.at(row_of(lane / 8) + lane % 8, k_of(lane / 8)));
  } else if constexpr (sizeof(T) == 2) {
    block = load_matrices<kChunk<T>, true>(tile.at(row_of(lane / 8), k_of(lane / 8) + lane % 8));
  } else {
#pragma unroll
    for (int word = 0; word < 4; ++word) block.set(word, load<1>(tile.at(row_of(word) + lane / 4, k_of(word) + lane % 4)).get(0));
  }
  if constexpr (sizeof(T) == 4) {
    // The tensor cores would truncate, which biases every product towards zero.
#pragma unroll
    for (float& value : block.words) value = ptx::round_to_tf32(value);
  }
  return block;
}

template <ptx::MmaInput Input, class Sums, class A, class B>
PLUMB_DEVICE void multiply_on_tensor_cores(Sums& sums, A a, B b) {
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    decltype(load_block<true>(a, sums.first_row, 0)) x[Sums::kRows / 16];
#pragma unroll
    for (int band = 0; band < Sums::kRows / 16; ++band) x[band] = load_block<true>(a, sums.first_row + band * Constant<16>{}, step);
#pragma unroll
    for (int block = 0; block < Sums::kCols / 16; ++block) {
      const auto y = load_block<false>(b, sums.first_col + block * Constant<16>{}, step);
#pragma unroll
      for (int i = 0; i < Sums::kRows / 8; ++i) {
        const int band = i / 2;
        const int atom = 2 * block + i % 2;
        Fragment<float, 4> part = sums.bands[band].template run<4>(atom);
        ptx::mma<Input>(part.words, {x[band].word(0), x[band].word(1), x[band].word(2), x[band].word(3)},
                        {y.word(2 * (i % 2)), y.word(2 * (i % 2) + 1)});
        sums.bands[band].set_run(atom, part);
      }
    }
  }
}

/// `Rows` neighbouring rows of a tile at four values of K.
template <int Rows, class Tile>
PLUMB_DEVICE Patch<Rows, 4> load_quads(Tile tile, Multiple<Rows> row, Multiple<4> k) {
  Patch<Rows, 4> patch;
  if constexpr (Tile::kAlongK) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const auto run = load<4>(tile.at(row + i, k));
#pragma unroll
      for (int j = 0; j < 4; ++j) patch.at[i][j] = run.get(j);
    }
  } else {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const auto run = load<Rows>(tile.at(row, k + j));
#pragma unroll
      for (int i = 0; i < Rows; ++i) patch.at[i][j] = run.get(i);
    }
  }
  return patch;
}

template <class Sums, class A, class B>
PLUMB_DEVICE void multiply_in_fp32(Sums& sums, A a, B b) {
  constexpr int kRows = Sums::kRows / 8;
  const int lane = ptx::lane_index();
#pragma unroll 1
  for (int quad = 0; quad < kPortableTileK<float> / 4; ++quad) {
    const auto k = quad * Constant<4>{};
    Patch<1, 4> x[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) x[row] = load_quads<1>(a, sums.first_row + (lane / 4 + 8 * row), k);
#pragma unroll
    for (int atom = 0; atom < Sums::kCols / 8; ++atom) {
      const Patch<2, 4> y = load_quads<2>(b, sums.first_col + (4 * atom + lane % 4) * Constant<2>{}, k);
#pragma unroll
      for (int i = 0; i < 8 * kRows; ++i) {
        const int row = i % kRows;
        const int col = i / kRows % 2;
        const int depth = i / (2 * kRows);
        float& sum = sums.bands[row / 2].words[4 * atom + 2 * (row % 2) + col];
        sum = __fmaf_rn(x[row].at[0][depth], y.at[col][depth], sum);
      }
    }
  }
}

/// What a stage holds, and how it is to be multiplied.
struct StageForm {
  Major a, b;
  DType type;
  bool tf32;
};

template <int M, int N, class T>
PLUMB_DEVICE void multiply_stage(WarpSums<M, N>& sums, StageForm form, StageMemory<T> stage) {
  const auto multiply = [&](auto a, auto b) {
    if constexpr (sizeof(T) == 4) {
      if (form.tf32) return multiply_on_tensor_cores<ptx::MmaInput::tf32>(sums, a, b);
      return multiply_in_fp32(sums, a, b);
    } else {
      if (form.type == DType::bf16) return multiply_on_tensor_cores<ptx::MmaInput::bf16>(sums, a, b);
      return multiply_on_tensor_cores<ptx::MmaInput::f16>(sums, a, b);
    }
  };
  const auto with_b = [&](auto a) {
    const StageMemory<T> b = stage + Constant<kStageTileElements<T, M>>{};
    if (form.b == Major::k) return multiply(a, StageTile<T, Major::k, N>{b});
    return multiply(a, StageTile<T, Major::mn, N>{b});
  };
  if (form.a == Major::k) return with_b(StageTile<T, Major::k, M>{stage});
  return with_b(StageTile<T, Major::mn, M>{stage});
}

}  // namespace plumb::detail
