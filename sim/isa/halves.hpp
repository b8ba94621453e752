// The commonest conversions of 16-bit floats, without branches, so that they run 8 lanes at a time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "isa/formats.hpp"

namespace plumb::sim {

/// Of the low 16 bits.
template <Format Half>
float widen(std::uint32_t code) {
  if constexpr (Half == Format::bf16) return std::bit_cast<float>(code << 16);
  const std::uint32_t shifted = (code & 0x7FFF) << 13;
  const std::uint32_t finite = std::bit_cast<std::uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F);
  return std::bit_cast<float>((code & 0x8000) << 16 | finite | (shifted >= 0x0F80'0000 ? 0x7F80'0000 : 0));
}

/// To nearest, and ties to even.
template <Format Half>
std::uint32_t narrow(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7FFF'FFFF;
  std::uint32_t code = (magnitude + 0x7FFF + (magnitude >> 16 & 1)) >> 16;
  if constexpr (Half == Format::f16) {
    // Adding a half leaves a subnormal's code, rounded, in the low bits.
    const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F00'0000;
    const std::uint32_t normal = (magnitude - 0x3800'0000 + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    code = magnitude < 0x3880'0000 ? subnormal : std::min(normal, 0x7C00U);
  }
  return magnitude > 0x7F80'0000 ? 0x7FFF : code | (bits >> 16 & 0x8000);
}

/// Calls `body.operator()<Half>()`. False for any other format.
template <class Body>
bool with_half(Format format, Body body) {
  if (format == Format::bf16) return body.template operator()<Format::bf16>();
  return format == Format::f16 && body.template operator()<Format::f16>();
}

}  // namespace plumb::sim
