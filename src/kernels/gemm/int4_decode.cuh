// INT4 codes as pairs of 16-bit floats. A code is dropped into the fraction of a float whose last place is worth 1, and
// one sum takes away both that float and the zero point. It is exact for any zero point up to 255.
#pragma once

#include <cstdint>

#include "plumb/core/format.hpp"
#include "plumb/ptx/convert.cuh"
#include "plumb/ptx/half_pair.cuh"

namespace plumb::detail {

inline constexpr std::uint32_t kFourDefaultZeroPoints = 0x01010101U * kDefaultZeroPoint;

PLUMB_DEVICE float widen_scale(DType type, std::uint32_t bits) {
  return type == DType::f16 ? ptx::unpack_f16(bits) : ptx::unpack_bf16(bits);
}

template <DType Type>
struct Int4Decoder;

/// A code becomes code - 143, by way of its complement. With 128 + code, BF16 could not hold 128 + zero point.
template <>
struct Int4Decoder<DType::bf16> {
  /// A zero point in the form that the functions below take.
  PLUMB_DEVICE static std::uint32_t offset(std::uint32_t zero_point) {
    return __float_as_uint(0x1p23F + 143 - __uint_as_float(0x4B000000 | zero_point));
  }

  /// Codes `pair` and `pair + 4` of a word, less their zero point.
  PLUMB_DEVICE static std::uint32_t far_pair(std::uint32_t word, int pair, std::uint32_t offset) {
    return centred(word >> 4 * pair, offset);
  }

  /// Likewise the two codes of a word's byte.
  PLUMB_DEVICE static std::uint32_t near_pair(std::uint32_t word, int byte, std::uint32_t offset) {
    return centred(__byte_perm(word, 0, 0x4440 + byte) * 0x1001, offset);
  }

 private:
  PLUMB_DEVICE static std::uint32_t centred(std::uint32_t codes, std::uint32_t offset) {
    return ptx::add_bf16x2(ptx::mask_and_flip(codes, 0x000F000F, 0xC30FC30F), ptx::both_halves(offset, true));
  }
};

/// FP16's fraction holds a whole byte, so its low code becomes 1024 + code, and its high one 64 + code where it lies.
template <>
struct Int4Decoder<DType::f16> {
  /// -1024 and -64, less the zero point.
  PLUMB_DEVICE static std::uint32_t offset(std::uint32_t zero_point) {
    constexpr std::uint32_t kZeroAnd960 = 0x63800000;
    return ptx::add_f16x2(zero_point * 0x00010001 + 0xE400E400, kZeroAnd960);
  }

  PLUMB_DEVICE static std::uint32_t far_pair(std::uint32_t word, int pair, std::uint32_t offset) {
    const bool high = pair % 2 != 0;
    const std::uint32_t raised =
        ptx::mask_and_flip(word >> pair / 2 * 8, high ? 0x00F000F0 : 0x000F000F, high ? 0x54005400 : 0x64006400);
    return ptx::add_f16x2(raised, ptx::both_halves(offset, high));
  }

  PLUMB_DEVICE static std::uint32_t near_pair(std::uint32_t word, int byte, std::uint32_t offset) {
    return ptx::add_f16x2(ptx::mask_and_flip(__byte_perm(word, 0, 0x1111 * byte), 0x00F0000F, 0x54006400), offset);
  }
};

}  // namespace plumb::detail
