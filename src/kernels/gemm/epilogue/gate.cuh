// The gated activation inside a product. Either form is given two runs of the product's columns: a run from either
// half, or two neighbours if gates and ups are interleaved.
#pragma once

#include <cstdint>

#include "kernels/gate_inputs.cuh"
#include "kernels/gemm/epilogue/gate.hpp"
#include "plumb/gemm/finish.cuh"

namespace plumb::detail {

template <DType Type>
PLUMB_DEVICE float half_of(std::uint32_t word, int half) {
  const auto bits = static_cast<std::uint16_t>(word >> 16 * half);
  return Type == DType::bf16 ? ptx::unpack_bf16(bits) : ptx::unpack_f16(bits);
}

using PackedRun = Fragment<std::uint16_t, 8>;

template <DType Type>
PLUMB_DEVICE PackedRun apply_gate_as(const GateParams& gate, const PackedRun& x, const PackedRun& y) {
  const bool interleaved = gate.interleaved();
  const std::uint32_t pick_gates = interleaved ? 0x5410 : (gate.order == GateOrder::gate_first ? 0x3210 : 0x7654);
  const std::uint32_t pick_ups = interleaved ? 0x7632 : pick_gates ^ 0x4444;
  constexpr int kWords = 4;
  PackedRun gated;
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    const auto& own = 2 * i < kWords ? x : y;
    const std::uint32_t first = interleaved ? own.word(2 * i % kWords) : x.word(i);
    const std::uint32_t second = interleaved ? own.word(2 * i % kWords + 1) : y.word(i);
    const std::uint32_t gates = __byte_perm(first, second, pick_gates);
    const std::uint32_t ups = __byte_perm(first, second, pick_ups);
    gated.words[i] = pack(Type, apply_gate(gate.function, half_of<Type>(gates, 0), half_of<Type>(ups, 0)),
                          apply_gate(gate.function, half_of<Type>(gates, 1), half_of<Type>(ups, 1)));
  }
  return gated;
}

/// For results that have been rounded to `type` and packed.
PLUMB_DEVICE PackedRun apply_gate(const GateParams& gate, DType type, const PackedRun& x, const PackedRun& y) {
  return type == DType::bf16 ? apply_gate_as<DType::bf16>(gate, x, y) : apply_gate_as<DType::f16>(gate, x, y);
}

/// An element of one of the gate's outputs.
template <class T, Integer Col>
PLUMB_DEVICE auto element_at(const AlignedRows<std::byte>& matrix, int row, Col col) {
  return matrix.at(0, row).as<T>() + col;
}

/// For sums: finishes `Pairs` consecutive pairs of a row. The bias and both outputs have `Type`.
template <DType Type, int Pairs>
class PairFinisher {
 public:
  using Run = Patch<1, Pairs>;

  PLUMB_DEVICE PairFinisher(const GateParams& gate, const GridToken& waited, float alpha, const Operand& bias,
                            int batch, Multiple<Pairs> pair)
      : gate_(gate), waited_(waited), pair_(pair), alpha_(alpha) {
#pragma unroll
    for (int run = 0; run < 2; ++run) {
#pragma unroll
      for (auto& value : bias_[run].at) value[0] = kNoBias;
      const auto first =
          unsafe_assume<T, Space::global>(bias.address) + (batch * bias.batch_stride + column(run) * bias.col_stride);
      if (bias.present()) bias_[run] = load_patch<Pairs, 1>(Type, first, bias.col_stride, Pairs);
    }
  }

  /// `row` counts from the first group's first.
  PLUMB_DEVICE void operator()(int row, const Run& x, const Run& y) const {
    const auto write = [&](const AlignedRows<std::byte>& to, Multiple<Pairs> col, const Run& values) {
      store_patch(Type, element_at<T>(to, row, col), Constant<0>{}, 1, values);
    };
    const Run runs[] = {finished(x, 0), finished(y, 1)};
    if (gate_.writes_d) {
      write(gate_.d.open(waited_), column(0), runs[0]);
      write(gate_.d.open(waited_), column(1), runs[1]);
    }
    const auto value = [&](int index) { return runs[index / Pairs].at[0][index % Pairs]; };
    const bool up_first = gate_.order == GateOrder::up_first;
    Run results;
#pragma unroll
    for (int i = 0; i < Pairs; ++i) {
      const float first = choose(gate_.interleaved(), value(2 * i), value(i));
      const float second = choose(gate_.interleaved(), value(2 * i + 1), value(Pairs + i));
      results.at[0][i] = apply_gate(gate_.function, up_first ? second : first, up_first ? first : second);
    }
    write(gate_.gated.open(waited_), pair_, results);
  }

 private:
  using T = std::conditional_t<Type == DType::f32, float, Half>;

  [[nodiscard]] PLUMB_DEVICE Multiple<Pairs> column(int run) const { return gate_.column(pair_, run); }

  [[nodiscard]] PLUMB_DEVICE Run finished(Run sums, int run) const {
#pragma unroll
    for (int i = 0; i < Pairs; ++i) {
      float& sum = sums.at[0][i];
      sum = __fmaf_rn(alpha_, sum, bias_[run].at[i][0]);
      if (Type != DType::f32) sum = half_of<Type>(pack(Type, sum, 0), 0);
    }
    return sums;
  }

  const GateParams& gate_;
  const GridToken& waited_;
  Multiple<Pairs> pair_;
  float alpha_;
  Patch<Pairs, 1> bias_[2];
};

/// Calls `body.operator()<Type>()` with the 16-bit type of the gate's results.
template <class Body>
PLUMB_DEVICE void with_half_type(const GateParams& gate, Body body) {
  if (gate.type == DType::bf16) return body.template operator()<DType::bf16>();
  body.template operator()<DType::f16>();
}

}  // namespace plumb::detail
