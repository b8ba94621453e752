// A warp's share of the arithmetic, in a grid of 2 x 4 warps. The sums keep mma.sync's layout even in FP32, so one
// epilogue serves all.
#pragma once

#include <cstdint>

#include "kernels/gemm/sm80/for_this_tile.cuh"
#include "kernels/gemm/stage_reader.cuh"
#include "plumb/ptx/mma.cuh"

namespace plumb::detail {

/// What a stage holds, and how it is to be multiplied.
struct StageForm {
  Major a, b;
  DType type;
};

template <class T, bool TensorCores, int M, int N>
class WarpMath {
 public:
  static constexpr int kRows = M / 2;
  static constexpr int kCols = N / 4;
  static constexpr int kBands = kRows / 16;
  static constexpr int kSlots = 4 * kCols / 16;
  static_assert(kSlots >= (M + N) / kLinesPerPass);

  Accumulator<kCols> bands[kBands] = {};

  PLUMB_DEVICE static int first_row() { return static_cast<int>(threadIdx.x / 32 % 2 * kRows); }
  PLUMB_DEVICE static int first_col() { return static_cast<int>(threadIdx.x / 64 * kCols); }

  PLUMB_DEVICE explicit WarpMath(StageForm form)
      : form_(form),
        lane_a_(lane_byte<T>(Side::a, form.a, TensorCores, for_this_tile(first_row()))),
        lane_b_(lane_byte<T>(Side::b, form.b, TensorCores, for_this_tile(first_col()))) {}

  /// `meanwhile(slot)` is called for each slot below kSlots, at even intervals.
  template <class Meanwhile>
  PLUMB_DEVICE void multiply(StageMemory<T> tile_a, StageMemory<T> tile_b, Meanwhile meanwhile) {
    with_readers(tile_a, tile_b, [&](auto a, auto b) {
      if constexpr (TensorCores) {
        with_input([&]<ptx::MmaInput Input>() { multiply_on_tensor_cores<Input>(a, b, meanwhile); });
      } else {
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) meanwhile(slot);
        multiply_in_fp32(a, b, kStrip<T>);
      }
    });
  }

  /// Takes only the stage's first `k` values of K, rounded up to one instruction's, and leaves nothing to finish().
  PLUMB_DEVICE void multiply_first(int k, StageMemory<T> tile_a, StageMemory<T> tile_b) {
    with_readers(tile_a, tile_b, [&](auto a, auto b) {
      if constexpr (TensorCores) {
        with_input([&]<ptx::MmaInput Input>() {
#pragma unroll
          for (int step = 0; step < 4 && 2 * kChunk<T> * step < k; ++step)
            add_product<Input>(read(a, b, step), [](int /*block*/) {});
        });
      } else {
        multiply_in_fp32(a, b, min(k, kStrip<T>));
      }
    });
  }

  PLUMB_DEVICE void finish() {
    if constexpr (TensorCores)
      with_input([&]<ptx::MmaInput Input>() { add_product<Input>(carried_, [](int /*block*/) {}); });
  }

 private:
  /// 32 bytes of K.
  struct Blocks {
    Fragment<T, kChunk<T>> a[kBands], b[kCols / 16];
  };

  template <class Body>
  PLUMB_DEVICE void with_readers(StageMemory<T> tile_a, StageMemory<T> tile_b, Body body) const {
    const auto with_a = [&](auto a) {
      if (form_.b == Major::k) return body(a, StageReader<T, Side::b, Major::k>(tile_b, lane_b_));
      return body(a, StageReader<T, Side::b, Major::mn>(tile_b, lane_b_));
    };
    if (form_.a == Major::k) return with_a(StageReader<T, Side::a, Major::k>(tile_a, lane_a_));
    return with_a(StageReader<T, Side::a, Major::mn>(tile_a, lane_a_));
  }

  template <class Body>
  PLUMB_DEVICE void with_input(Body body) const {
    if constexpr (sizeof(T) == 4) {
      body.template operator()<ptx::MmaInput::tf32>();
    } else if (form_.type == DType::bf16) {
      body.template operator()<ptx::MmaInput::bf16>();
    } else {
      body.template operator()<ptx::MmaInput::f16>();
    }
  }

  template <class A, class B>
  PLUMB_DEVICE static Blocks read(A a, B b, int step) {
    Blocks blocks;
#pragma unroll
    for (int i = 0; i < kBands; ++i) blocks.a[i] = a.block(i, step);
#pragma unroll
    for (int j = 0; j < kCols / 16; ++j) blocks.b[j] = b.block(j, step);
    return blocks;
  }

  // The tensor cores would truncate to TF32, which biases every product towards zero.
  PLUMB_DEVICE static std::uint32_t operand(float word) { return __float_as_uint(ptx::round_to_tf32(word)); }
  PLUMB_DEVICE static std::uint32_t operand(std::uint32_t word) { return word; }

  template <ptx::MmaInput Input, class AfterBlock>
  PLUMB_DEVICE void add_product(const Blocks& blocks, AfterBlock after_block) {
#pragma unroll
    for (int atom = 0; atom < kCols / 8; ++atom) {
      const auto* y = &blocks.b[atom / 2].words[atom % 2 * 2];
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const auto* x = blocks.a[band].words;
        float* sums = &bands[band].words[4 * atom];
        float part[] = {sums[0], sums[1], sums[2], sums[3]};
        ptx::mma<Input>(part, {operand(x[0]), operand(x[1]), operand(x[2]), operand(x[3])},
                        {operand(y[0]), operand(y[1])});
        sums[0] = part[0], sums[1] = part[1], sums[2] = part[2], sums[3] = part[3];
      }
      if (atom % 2 == 1) after_block(atom / 2);
    }
  }

  /// A stage's last product waits for the next stage, where it covers the latency of the first reads after the barrier.
  template <ptx::MmaInput Input, class A, class B, class Meanwhile>
  PLUMB_DEVICE void multiply_on_tensor_cores(A a, B b, Meanwhile meanwhile) {
    const auto quarter = [&](int step) {
      const Blocks next = read(a, b, step);
      add_product<Input>(carried_, [&](int block) { meanwhile(step * kSlots / 4 + block); });
      carried_ = next;
    };
    quarter(0);
    quarter(1);
    quarter(2);
    quarter(3);
  }

  template <class A, class B>
  PLUMB_DEVICE void multiply_in_fp32(A a, B b, int values) {
#pragma unroll 1
    for (int quad = 0; quad < (values + 3) >> 2; ++quad) {
      Patch<1, 4> x[2 * kBands];
#pragma unroll
      for (int row = 0; row < 2 * kBands; ++row) x[row] = a.template quads<1>(8 * row, quad);
#pragma unroll
      for (int atom = 0; atom < kCols / 8; ++atom) {
        const Patch<2, 4> y = b.template quads<2>(8 * atom, quad);
#pragma unroll
        for (int k = 0; k < 4; ++k) {
#pragma unroll
          for (int row = 0; row < 2 * kBands; ++row) {
            float* sums = &bands[row / 2].words[4 * atom + 2 * (row % 2)];
            sums[0] = __fmaf_rn(x[row].at[0][k], y.at[0][k], sums[0]);
            sums[1] = __fmaf_rn(x[row].at[0][k], y.at[1][k], sums[1]);
          }
        }
      }
    }
  }

  StageForm form_;
  unsigned lane_a_, lane_b_;
  Blocks carried_ = {};
};

}  // namespace plumb::detail
