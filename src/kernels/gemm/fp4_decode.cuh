// FP4 codes and their scales as pairs of 16-bit floats. Hopper has no instruction for it, so a code's bits are moved
// to the foot of the exponent, where they mean its value times a tiny power of two, and one product applies the scale.
#pragma once

#include <cstdint>

#include "kernels/convert/codes.hpp"
#include "plumb/ptx/convert.cuh"
#include "plumb/ptx/half_pair.cuh"
#include "problem/scaling.hpp"

namespace plumb::detail {

/// An NVFP4 scale is raised as far as its type allows, which leaves the products this much too small.
inline constexpr float kNvfp4Shortfall = 128;

/// An MXFP4 scale is an outlier if FP16 cannot hold its product with every code. Such a block is decoded as zeros, and
/// then multiplied again by itself, with its scale applied in FP32.
struct Outlier {
  static constexpr std::uint32_t kFp16Ones = 0x3C003C00;

  PLUMB_DEVICE static bool is(std::uint32_t byte) { return byte < 104 || byte > 140; }

  /// For a result of Fp4Decoder::scale_pair().
  PLUMB_DEVICE static bool is_in(std::uint32_t pair) { return (pair & 0xFFFF) == 0 || pair >> 16 == 0; }

  /// What the block's own sums are multiplied by; 0 if they have been added already.
  PLUMB_DEVICE static float factor(std::uint32_t byte) { return is(byte) ? convert::decode_e8m0(byte) : 0; }

  /// Adds the sums of one MMA, whose two rows have these factors.
  PLUMB_DEVICE static void add(float* sums, const float (&block)[4], const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = factors[i / 2] == 0 ? sums[i] : __fmaf_rn(block[i], factors[i / 2], sums[i]);
  }
};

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
  static constexpr bool kHasOutliers = Type == DType::f16 && Scales == Format::mxfp4;

  /// Two scale bytes, in the form that decode() takes.
  PLUMB_DEVICE static std::uint32_t scale_pair(std::uint32_t low, std::uint32_t high) {
    if constexpr (Scales == Format::nvfp4) return scale_pair(low + 256 * high);
    return widen_e8m0(low + 65536 * high);
  }

  /// Likewise for the two low bytes of a word.
  PLUMB_DEVICE static std::uint32_t scale_pair(std::uint32_t bytes) {
    if constexpr (Scales == Format::nvfp4) {
      const std::uint32_t f16 = ptx::widen_e4m3x2(static_cast<std::uint16_t>(bytes));
      if (Type == DType::f16) return multiply(f16, power_of_two(7));
      const std::uint32_t bf16 =
          __byte_perm(__float_as_uint(ptx::unpack_f16(static_cast<std::uint16_t>(f16))),
                      __float_as_uint(ptx::unpack_f16(static_cast<std::uint16_t>(f16 >> 16))), 0x7632);
      return multiply(bf16, power_of_two(119));
    } else {
      return widen_e8m0(__byte_perm(bytes, 0, 0x4140));
    }
  }

  /// The two codes of a byte, times 2^(1 - kBias).
  PLUMB_DEVICE static std::uint32_t tiny_near_pair(std::uint32_t byte) {
    constexpr int kFoot = 12 - kGap;
    const std::uint32_t codes = byte * (0x1001U << kFoot) & 0x000F000FU << kFoot;
    // A second copy puts the sign in place. In BF16 the copies do not overlap, so one product makes both.
    const std::uint32_t copies = Type == DType::bf16 ? codes * 65 : codes | codes * 8;
    return copies & (kSigns | kMagnitudes);
  }

  /// Likewise codes `pair` and `pair + 4` of a word, in little over half the instructions.
  PLUMB_DEVICE static std::uint32_t tiny_far_pair(std::uint32_t word, int pair) {
    // A code's sign and its magnitude move by different distances. Two pairs make that move together: those whose bits
    // then do not meet.
    constexpr int kPartner = Type == DType::bf16 ? 1 : 2;
    const int upper = pair | kPartner;
    const int lead = 12 - 4 * upper;
    const std::uint32_t magnitudes = lead < kGap ? word >> (kGap - lead) : word << (lead - kGap);
    const std::uint32_t both = ptx::select_bits<(kSigns | kSigns >> 4 * kPartner)>(word << lead, magnitudes);
    return both << 4 * (upper - pair) & (kSigns | kMagnitudes);
  }

  /// A tiny pair's values, times a scale that fills both halves of its word.
  PLUMB_DEVICE static std::uint32_t scaled(std::uint32_t tiny, std::uint32_t scale) {
    return multiply(Scales == Format::mxfp4 ? multiply(tiny, power_of_two(kBias - 1)) : tiny, scale);
  }

  PLUMB_DEVICE static std::uint32_t decode(std::uint32_t byte, std::uint32_t scale) {
    return scaled(tiny_near_pair(byte), scale);
  }

  // An MXFP4 scale has room to be raised only up to 2, which few weights pass. So one product, by raised(), does the
  // work of scaled(), unless a scale is_large() and needs a second, by its excess().

  PLUMB_DEVICE static std::uint32_t raised(std::uint32_t scales) {
    return Scales == Format::mxfp4 ? multiply(capped(scales), power_of_two(kBias - 1)) : scales;
  }
  PLUMB_DEVICE static bool is_large(std::uint32_t scales) {
    return Scales == Format::mxfp4 && capped(scales) != scales;
  }
  PLUMB_DEVICE static std::uint32_t excess(std::uint32_t scales) {
    return __vmaxu2(multiply(scales, power_of_two(-1)), power_of_two(0));
  }

  PLUMB_DEVICE static std::uint32_t multiply(std::uint32_t a, std::uint32_t b) {
    return Type == DType::bf16 ? ptx::multiply_bf16x2(a, b) : ptx::multiply_f16x2(a, b);
  }

 private:
  static constexpr int kBias = Type == DType::bf16 ? 127 : 15;
  static constexpr int kGap = Type == DType::bf16 ? 6 : 3;  // Between a code's sign and its magnitude, once in place.
  static constexpr std::uint32_t kSigns = 0x80008000U, kMagnitudes = 0x70007000U >> kGap;

  /// Floats without a sign are in the order of their bits, with NaN last.
  PLUMB_DEVICE static std::uint32_t capped(std::uint32_t scales) { return __vminu2(scales, power_of_two(1)); }

  /// From a byte in each half.
  PLUMB_DEVICE static std::uint32_t widen_e8m0(std::uint32_t halves) {
    if constexpr (Type == DType::bf16) {
      // As exponents, bytes 255 and 0 are infinity and zero. They mean NaN and 2^-127.
      return ptx::max_nan_bf16x2(ptx::fma_bf16x2(halves << 7, 0, halves << 7), 0x00400040);
    } else {
      const auto value = [](std::uint32_t byte) { return Outlier::is(byte) ? 0 : __uint_as_float(byte << 23); };
      return ptx::pack_f16(value(halves & 0xFFFF), value(halves >> 16));
    }
  }

  PLUMB_DEVICE static constexpr std::uint32_t power_of_two(int exponent) {
    return 0x00010001U * (exponent + kBias) << (Type == DType::bf16 ? 7 : 10);
  }
};

}  // namespace plumb::detail
