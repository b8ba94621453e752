// FP4 codes and their scales as pairs of 16-bit floats. Hopper has no instruction for it, so a code's bits are moved
// to the foot of the exponent, where they mean its value times a tiny power of two, and one product applies the scale.
#pragma once

#include <cstdint>

#include "plan/scaling.hpp"
#include "plumb/ptx/convert.cuh"
#include "plumb/ptx/half_pair.cuh"

namespace plumb::detail {

/// An NVFP4 scale is raised as far as its type allows, which leaves the products this much too small.
inline constexpr float kNvfp4Shortfall = 128;

/// Calls `body.operator()<Type, Scales>()` with the run-time values as constants.
template <class Body>
PLUMB_DEVICE void with_fp4_form(DType type, Format format, Body body) {
  if (type == DType::bf16) {
    if (format == Format::nvfp4) return body.template operator()<DType::bf16, Format::nvfp4>();
    return body.template operator()<DType::bf16, Format::mxfp4>();
  }
  if (format == Format::nvfp4) return body.template operator()<DType::f16, Format::nvfp4>();
  body.template operator()<DType::f16, Format::mxfp4>();
}

template <DType Type, Format Scales>
struct Fp4Decoder {
  /// The two scales in the low bytes of a word, in the form that decode() takes.
  PLUMB_DEVICE static std::uint32_t scale_pair(std::uint32_t bytes) {
    if constexpr (Scales == Format::nvfp4) {
      const std::uint32_t f16 = ptx::widen_e4m3x2(static_cast<std::uint16_t>(bytes));
      if (Type == DType::f16) return multiply(f16, power_of_two(7));
      const std::uint32_t bf16 =
          __byte_perm(__float_as_uint(ptx::unpack_f16(static_cast<std::uint16_t>(f16))),
                      __float_as_uint(ptx::unpack_f16(static_cast<std::uint16_t>(f16 >> 16))), 0x7632);
      return multiply(bf16, power_of_two(119));
    } else {
      const std::uint32_t bf16 = __byte_perm(bytes, 0, 0x4140) << 7;
      return Type == DType::bf16 ? bf16
                                 : ptx::pack_f16(__uint_as_float(bf16 << 16), __uint_as_float(bf16 & 0xFFFF0000));
    }
  }

  /// The two codes of a byte, times a scale that fills both halves of its word.
  PLUMB_DEVICE static std::uint32_t decode(std::uint32_t byte, std::uint32_t scale) {
    constexpr int kFoot = Type == DType::bf16 ? 6 : 9;
    const std::uint32_t codes = byte * (0x1001U << kFoot) & 0x000F000FU << kFoot;
    // A second copy puts the sign in place. In BF16 the copies do not overlap, so one product makes both.
    const std::uint32_t copies = Type == DType::bf16 ? codes * 65 : codes | codes * 8;
    const std::uint32_t tiny = copies & (0x80008000U | 0x00070007U << kFoot);
    // MXFP4's scales have no room to be raised.
    if (Scales == Format::mxfp4) return multiply(multiply(tiny, power_of_two(kBias - 1)), scale);
    return multiply(tiny, scale);
  }

 private:
  static constexpr int kBias = Type == DType::bf16 ? 127 : 15;

  PLUMB_DEVICE static constexpr std::uint32_t power_of_two(int exponent) {
    return 0x00010001U * (exponent + kBias) << (Type == DType::bf16 ? 7 : 10);
  }

  PLUMB_DEVICE static std::uint32_t multiply(std::uint32_t a, std::uint32_t b) {
    return Type == DType::bf16 ? ptx::multiply_bf16x2(a, b) : ptx::multiply_f16x2(a, b);
  }
};

}  // namespace plumb::detail
