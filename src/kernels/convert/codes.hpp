// The arithmetic of the conversion kernels. It is plain C++, so that the host can compare it with the definitions.
#pragma once

#include <cmath>
#include <cstdint>

#include "problem/conversion.hpp"

namespace plumb::detail::convert {

PLUMB_HOST_DEVICE std::uint32_t to_bits(float value) { return __builtin_bit_cast(std::uint32_t, value); }
PLUMB_HOST_DEVICE float from_bits(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }

inline constexpr std::uint32_t kNanBits = 0x7FFFFFFF;

/// Divides many values by one positive number, at three instructions each. A quotient between 2^-20 and 2^20 is
/// correctly rounded, and a smaller one keeps its sign. An infinity gives NaN.
class Divider {
 public:
  /// Whether the remainder is exact as it is. If not, multiply the divisor and the values by boost() first.
  PLUMB_HOST_DEVICE static bool takes(float divisor) { return divisor >= 0x1p-60F && divisor <= 0x1p60F; }
  PLUMB_HOST_DEVICE static float boost(float divisor) {
    if (takes(divisor)) return 1;
    return divisor < 1 ? 0x1p90F : 0x1p-90F;
  }

  /// The reciprocal is correctly rounded.
  PLUMB_HOST_DEVICE Divider(float divisor, float reciprocal) : divisor_(divisor), reciprocal_(reciprocal) {}

  PLUMB_HOST_DEVICE float operator()(float value) const {
    const float estimate = value * reciprocal_;
    return fmaf(fmaf(estimate, divisor_, -value), -reciprocal_, estimate);
  }

 private:
  float divisor_, reciprocal_;
};

/// For GPUs without the instruction: the nearest code, saturating.
template <DType Type>
PLUMB_HOST_DEVICE std::uint32_t encode_fp8(float value) {
  constexpr int kMantissa = Type == DType::e4m3 ? 3 : 2;
  constexpr float kTop = Type == DType::e4m3 ? 448 : 57344;
  constexpr float kLeastNormal = Type == DType::e4m3 ? 0x1p-6F : 0x1p-14F;
  const float size = fminf(fabsf(value), kTop);
  const std::uint32_t binade = to_bits(fmaxf(size, kLeastNormal)) & 0x7F800000;
  // Floats next to the added number are one code apart, so the addition does the rounding.
  const std::uint32_t steps = to_bits(fmaf(from_bits(binade), 1 << (23 - kMantissa), size)) & 31;
  const std::uint32_t code = steps + ((binade - to_bits(kLeastNormal)) >> (23 - kMantissa));
  return fabsf(value) >= 0 ? code | to_bits(value) >> 31 << 7 : 0x7F;
}

/// In this unit, E2M1's values are those of E4M3 whose codes are four times theirs.
inline constexpr float kE2m1Unit = 0x1p-6F;

/// The E2M1 magnitude that is nearest to a value below 7, both times kE2m1Unit.
PLUMB_HOST_DEVICE float round_to_e2m1(float value) {
  // Floats next to anchor * 2^22 are one code apart, and that number is even whenever the value is a tie.
  const float anchor = fmaxf(fabsf(value), 1.25F * kE2m1Unit);
  return fmaf(anchor, 0x1p22F, -fmaf(anchor, 0x1p22F, -fabsf(value)));
}

/// Eight E2M1 codes, from E4M3 codes of the even and the odd values: of their rounded magnitudes, and with their signs.
PLUMB_HOST_DEVICE std::uint32_t merge_e2m1(std::uint32_t even, std::uint32_t odd, std::uint32_t even_signs,
                                           std::uint32_t odd_signs) {
  return ((even >> 2) + odd * 4) | (even_signs >> 4 & 0x08080808) | (odd_signs & 0x80808080);
}

/// The low bits of `code`, as a sign and then `Bits` bits that are an exponent and `Mantissa` bits.
template <int Bits, int Mantissa>
PLUMB_HOST_DEVICE float decode_finite(std::uint32_t code) {
  constexpr int kBias = (1 << (Bits - Mantissa - 1)) - 1;
  constexpr std::uint32_t kFields = 1U << 31 | ((1U << Bits) - 1) << (23 - Mantissa);
  const auto spread = static_cast<std::int32_t>(code << (31 - Bits)) >> (8 - Bits + Mantissa);
  return from_bits(spread & kFields) * from_bits((254 - kBias) << 23);
}

PLUMB_HOST_DEVICE float decode_e2m1(std::uint32_t code) { return decode_finite<3, 1>(code); }

PLUMB_HOST_DEVICE float decode_e4m3(std::uint32_t code) {
  return (code & 0x7F) == 0x7F ? from_bits(kNanBits) : decode_finite<7, 3>(code);
}

PLUMB_HOST_DEVICE float decode_e5m2(std::uint32_t code) {
  return (code & 0x7C) == 0x7C ? from_bits(code >> 7 << 31 | 0x7F800000 | (code & 3) << 21) : decode_finite<7, 2>(code);
}

PLUMB_HOST_DEVICE float decode_e8m0(std::uint32_t code) {
  return from_bits(code == 0xFF ? kNanBits : (code == 0 ? 1 << 22 : code << 23));
}

/// A BF16 scale is rounded up, so that nothing clips.
PLUMB_HOST_DEVICE float fp8_scale(float largest, DType codes, DType scales) {
  const float scale = fmaxf(largest / (codes == DType::e4m3 ? 448.0F : 57344.0F), 0x1p-126F);
  return scales == DType::bf16 ? from_bits((to_bits(scale) + 0xFFFF) & 0xFFFF0000) : scale;
}

/// fp8_scale() for E4M3 and FP32 where `largest` has 16 bits, without the call that a division brings.
PLUMB_HOST_DEVICE float e4m3_scale_of_half(float largest) {
  return fmaxf(Divider(448, 1.0F / 448)(largest), 0x1p-126F);
}

PLUMB_HOST_DEVICE float nvfp4_global(float largest) { return fmaxf(largest / 2688, 0x1p-100F); }

/// `largest` is finite. Each rule is a carry out of its significand.
PLUMB_HOST_DEVICE std::uint32_t mxfp4_scale(float largest, Rounding rounding) {
  const std::uint32_t carry = rounding == Rounding::ceil ? 0x3FFFFF : (rounding == Rounding::even ? 0x200000 : 0);
  const std::uint32_t exponent = (to_bits(largest) + carry) >> 23;
  return exponent < 2 ? 0 : exponent - 2;
}

/// Likewise. The largest code is 1.75 times 2^8 or 2^15.
PLUMB_HOST_DEVICE std::uint32_t mxfp8_scale(float largest, DType codes, Rounding rounding) {
  const std::uint32_t top = codes == DType::e4m3 ? 8 : 15, half_step = codes == DType::e4m3 ? 0x80000 : 0x100000;
  const std::uint32_t carry = rounding == Rounding::ceil ? 0x1FFFFF : (rounding == Rounding::even ? half_step : 0);
  const std::uint32_t exponent = (to_bits(largest) + carry) >> 23;
  return exponent < top ? 0 : exponent - top;
}

}  // namespace plumb::detail::convert
