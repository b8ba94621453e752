// One thread's 16 values: reading, measuring, encoding and storing them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/convert/codes.hpp"
#include "kernels/convert/tile.cuh"
#include "plumb/ptx/convert.cuh"
#include "plumb/ptx/quantize.cuh"

namespace plumb::detail::convert {

template <DType Type>
using StagedValues = StagedTile<std::conditional_t<Type == DType::f32, std::uint32_t, std::uint16_t>>;

template <int Count>
struct Values {
  float at[Count];
};
using Run = Values<kRunLength>;

template <DType Type>
PLUMB_DEVICE float widen_bits(std::uint32_t bits) {
  if constexpr (Type == DType::f32) return from_bits(bits);
  return Type == DType::bf16 ? from_bits(bits << 16) : ptx::unpack_f16(bits);
}

template <DType Type>
PLUMB_DEVICE Run widen_run(const Fragment<Half, kRunLength>& packed) {
  Run run;
#pragma unroll
  for (int i = 0; i < kRunLength; ++i) run.at[i] = widen_bits<Type>(packed.get(i));
  return run;
}

template <DType Type>
PLUMB_DEVICE Run read_run(const StagedValues<Type>& staged, const typename StagedValues<Type>::Round& round) {
  constexpr int kElements = StagedValues<Type>::kElements;
  Run run;
  if (round.crosswise) {
#pragma unroll
    for (int i = 0; i < kRunLength; ++i) run.at[i] = widen_bits<Type>(staged.element(round, i));
    return run;
  }
#pragma unroll
  for (int part = 0; part < kRunLength / kElements; ++part) {
    const auto chunk = staged.chunk(round, part);
#pragma unroll
    for (int i = 0; i < kElements; ++i) run.at[part * kElements + i] = widen_bits<Type>(chunk.get(i));
  }
  return run;
}

/// NaN if any value is.
PLUMB_DEVICE float largest_of(const Run& run) {
  float halves[2] = {fabsf(run.at[0]), fabsf(run.at[1])};
#pragma unroll
  for (int i = 2; i < kRunLength; ++i) halves[i % 2] = ptx::max_nan(halves[i % 2], fabsf(run.at[i]));
  return ptx::max_nan(halves[0], halves[1]);
}

PLUMB_DEVICE float largest_finite(const Run& run) {
  float largest = largest_of(run);
  if (!isfinite(largest)) {
    largest = 0;
    // Zero times a value that is not finite is NaN, which fmaxf ignores.
#pragma unroll
    for (const float value : run.at) largest = fmaxf(largest, fmaf(value, 0, fabsf(value)));
  }
  return largest;
}

/// The largest finite magnitude in the run's whole line. Whole warps call it.
PLUMB_DEVICE float largest_in_line(const Run& run) {
  float largest = largest_finite(run);
#pragma unroll
  for (int distance = 1; distance < kRunsPerLine; distance *= 2)
    largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, distance));
  return largest;
}

template <DType Type>
PLUMB_DEVICE std::uint32_t pack_fp8(float first, float second, float third, float fourth) {
#if __CUDA_ARCH__ >= 890
  return Type == DType::e4m3 ? ptx::pack_e4m3(first, second, third, fourth)
                             : ptx::pack_e5m2(first, second, third, fourth);
#else
  return encode_fp8<Type>(first) | encode_fp8<Type>(second) << 8 | encode_fp8<Type>(third) << 16 |
         encode_fp8<Type>(fourth) << 24;
#endif
}

template <int Count>
PLUMB_DEVICE Fragment<std::uint8_t, Count> pack_run(const Values<Count>& run, DType type) {
  Fragment<std::uint8_t, Count> codes;
  const auto pack_all = [&]<DType Type>() {
#pragma unroll
    for (int i = 0; i < Count / 4; ++i)
      codes.set_word(i, pack_fp8<Type>(run.at[4 * i], run.at[4 * i + 1], run.at[4 * i + 2], run.at[4 * i + 3]));
  };
  type == DType::e4m3 ? pack_all.template operator()<DType::e4m3>() : pack_all.template operator()<DType::e5m2>();
  return codes;
}

template <int Count>
PLUMB_DEVICE Fragment<std::uint8_t, Count> fp8_codes(Values<Count> run, float scale, DType type) {
  if (!Divider::takes(scale)) {
    const float boost = Divider::boost(scale);
    scale *= boost;
#pragma unroll
    for (float& value : run.at) value *= boost;
  }
  const Divider divide(scale, ptx::normal_reciprocal(scale));
#pragma unroll
  for (float& value : run.at) value = divide(value);
  return pack_run(run, type);
}

/// The codes of finite values, in units of an E8M0 `scale`.
PLUMB_DEVICE Fragment<std::uint8_t, 16> mxfp8_codes(Run run, std::uint32_t scale, DType type) {
  const float reciprocal = from_bits((254 - scale) << 23);
#pragma unroll
  for (float& value : run.at) value *= reciprocal;
  return pack_run(run, type);
}

/// The codes of finite values, none above `largest` in magnitude, in units of a positive `step`.
PLUMB_DEVICE Fragment<std::uint8_t, 8> fp4_codes(Run run, float largest, float step) {
  if (!Divider::takes(step) || largest > 6.75F * step) {
    const float boost = Divider::boost(step);
    step *= boost;
#pragma unroll
    for (float& value : run.at) value = fmaxf(fminf(value * boost, 6 * step), -6 * step);
  }
  step /= kE2m1Unit;
  const Divider divide(step, ptx::normal_reciprocal(step));
  Fragment<std::uint8_t, 8> codes;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto size = [&](int i) { return round_to_e2m1(divide(run.at[8 * half + i])); };
    const auto sign = [&](int i) { return run.at[8 * half + i]; };
#if __CUDA_ARCH__ >= 890
    const auto pack = [](auto of, int i) { return ptx::pack_e4m3(of(i), of(i + 2), of(i + 4), of(i + 6)); };
    codes.set_word(half, merge_e2m1(pack(size, 0), pack(size, 1), pack(sign, 0), pack(sign, 1)));
#else
    std::uint32_t word = 0;
#pragma unroll
    for (int i = 7; i >= 0; --i)
      word = __funnelshift_l(to_bits(sign(i)), word, 1) * 8 + (to_bits(size(i) * 0x1p-120F) >> 22);
    codes.set_word(half, word);
#endif
  }
  return codes;
}

using BytePtr = Ptr<std::uint8_t, Space::global>;

/// The first `count` bytes, one at a time.
template <int Count>
PLUMB_DEVICE void store_bytes(BytePtr to, std::int64_t step, Fragment<std::uint8_t, Count> bytes, int count) {
#pragma unroll 1
  for (count = min(count, Count); count > 0; count -= 4) {
#pragma unroll
    for (int i = 0; i < 4; ++i, to = to + step) {
      if (i < count) store(to, bytes.template run<1>(i));
    }
#pragma unroll
    for (int i = 1; i < Count / 4; ++i) bytes.set_word(i - 1, bytes.word(i));
  }
}

/// The first `count` bytes, at once if they are all there and the address allows it.
template <int Count>
PLUMB_DEVICE void store_run(BytePtr to, std::int64_t step, const Fragment<std::uint8_t, Count>& bytes, int count) {
  if (const auto whole = to.aligned<Count>(); step == 1 && count >= Count && whole) return store(*whole, bytes);
  store_bytes(to, step, bytes, count);
}

/// For a contiguous line that is not 16-byte aligned: each thread takes its neighbour's first codes, and stores a whole
/// chunk. `count` is what the line holds from this run on. Whole warps call it.
PLUMB_DEVICE void store_shifted(BytePtr to, const Fragment<std::uint8_t, 16>& codes, int count) {
  Fragment<std::uint8_t, 16> next;
#pragma unroll
  for (int i = 0; i < 4; ++i) next.set_word(i, __shfl_down_sync(~0U, codes.word(i), 1));
  const int head = -to.phase<16>() & 15;
  store_run(to + head, 1, realign(codes, next, head), min(count, kLineLength - run_start()) - head);
  if (run_start() == 0) store_bytes(to, 1, codes, min(count, head));
}

}  // namespace plumb::detail::convert
