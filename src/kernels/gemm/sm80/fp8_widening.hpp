// FP8 codes as FP16, for GPUs whose tensor cores have no FP8.
#pragma once

#include <cstdint>

#include "plumb/core/operand.hpp"

namespace plumb::detail {

/// Two pairs of FP16: from bytes 0 and 2 of a word of codes, and from bytes 1 and 3.
struct WidenedCodes {
  std::uint32_t even, odd;
};

/// A code's value is exactly this many times that of its widened form.
constexpr float widened_factor(DType type) { return type == DType::e4m3 ? 256 : 1; }

/// E5M2 is the upper half of an FP16. E4M3 lacks one bit of exponent, which is set for its NaN alone.
constexpr WidenedCodes widen_codes(DType type, std::uint32_t codes) {
  if (type == DType::e5m2) return {codes << 8 & 0xFF00FF00, codes & 0xFF00FF00};
  const std::uint32_t magnitudes = codes & 0x7F7F7F7F;
  const std::uint32_t extended = magnitudes | ((magnitudes + 0x01010101) & 0x80808080);
  return {(extended << 7 & 0x7F807F80) | (codes << 8 & 0x80008000),
          (extended >> 1 & 0x7F807F80) | (codes & 0x80008000)};
}

}  // namespace plumb::detail
