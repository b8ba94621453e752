// The arithmetic of the conversion kernels. It is plain C++, so that the host can compare it with the definitions.
#pragma once

#include <cmath>
#include <cstdint>

#include "plan/conversion.hpp"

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

  PLUMB_HOST_DEVICE explicit Divider(float divisor) : divisor_(divisor), reciprocal_(1 / divisor) {}

  PLUMB_HOST_DEVICE float operator()(float value) const {
    const float estimate = value * reciprocal_;
    return fmaf(-fmaf(estimate, divisor_, -value), reciprocal_, estimate);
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

/// Eight E2M1 codes, of values below 7 in magnitude.
PLUMB_HOST_DEVICE std::uint32_t encode_e2m1(const float (&values)[8]) {
  constexpr float kRounder = 0x1p23F;
  std::uint32_t codes = 0;
  PLUMB_UNROLL
  for (int i = 7; i >= 0; --i) {
    // As a function of the magnitude, the code is the least of three straight lines.
    const float size = fabsf(values[i]);
    const float code = fminf(fminf(fmaf(size, 2, kRounder), size + (kRounder + 2)), fmaf(size, 0.5F, kRounder + 4));
#ifdef __CUDA_ARCH__
    codes = __funnelshift_l(to_bits(values[i]), codes, 1) * 8 + to_bits(code);
#else
    codes = (codes << 1 | to_bits(values[i]) >> 31) * 8 + to_bits(code);
#endif
  }
  return codes - to_bits(kRounder) * 0x11111111U;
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

PLUMB_HOST_DEVICE float nvfp4_global(float largest) { return fmaxf(largest / 2688, 0x1p-100F); }

/// `largest` is finite. Each rule is a carry out of its significand.
PLUMB_HOST_DEVICE std::uint32_t mxfp4_scale(float largest, Rounding rounding) {
  const std::uint32_t carry = rounding == Rounding::ceil ? 0x3FFFFF : (rounding == Rounding::even ? 0x200000 : 0);
  const std::uint32_t exponent = (to_bits(largest) + carry) >> 23;
  return exponent < 2 ? 0 : exponent - 2;
}

}  // namespace plumb::detail::convert
