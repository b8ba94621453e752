// The 8- and 4-bit codes, exactly. Rounding is to nearest, ties to even, and saturates.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "cpu/elements.hpp"

namespace plumb::detail::cpu {

/// A sign, an exponent and a fraction, with subnormals.
struct CodeType {
  int exponent_bits, fraction_bits;
  float largest;
  std::uint8_t nan_code;  ///< What NaN becomes.

  [[nodiscard]] constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] constexpr int sign_bit() const { return exponent_bits + fraction_bits; }
};

inline constexpr CodeType kE4m3{4, 3, 448, 0x7F};
inline constexpr CodeType kE5m2{5, 2, 57344, 0x7F};
inline constexpr CodeType kE2m1{2, 1, 6, 7};

constexpr float power_of_two(int exponent) { return std::bit_cast<float>((exponent + 127) << 23); }

constexpr std::uint8_t encode(const CodeType& type, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return type.nan_code;
  const float magnitude = std::min(std::bit_cast<float>(bits & 0x7FFFFFFF), type.largest);
  const int dropped = 23 - type.fraction_bits;
  // Floats next to `anchor` are as far apart as the subnormal codes, so the addition does the rounding.
  const float anchor = power_of_two(1 - type.bias() + dropped);
  const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(magnitude + anchor) & 0xFF;
  const std::uint32_t rebiased = std::bit_cast<std::uint32_t>(magnitude) - ((127 - type.bias()) << 23);
  const std::uint32_t normal = (rebiased + (1 << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped;
  return bits >> 31 << type.sign_bit() | (magnitude < power_of_two(1 - type.bias()) ? subnormal : normal);
}

constexpr float decode(const CodeType& type, unsigned code) {
  const int exponent = static_cast<int>(code >> type.fraction_bits & ((1 << type.exponent_bits) - 1));
  const int fraction = static_cast<int>(code & ((1 << type.fraction_bits) - 1));
  const int significand = exponent == 0 ? fraction : fraction + (1 << type.fraction_bits);
  float magnitude = significand * power_of_two(std::max(exponent, 1) - type.bias() - type.fraction_bits);
  if (magnitude > type.largest) {
    if (fraction != 0) return std::numeric_limits<float>::quiet_NaN();
    magnitude = std::numeric_limits<float>::infinity();
  }
  return (code >> type.sign_bit() & 1) != 0 ? -magnitude : magnitude;
}

constexpr float from_e8m0(unsigned code) {
  if (code == 0xFF) return std::numeric_limits<float>::quiet_NaN();
  return code == 0 ? 0x1p-127F : power_of_two(static_cast<int>(code) - 127);
}

/// `type` is E4M3, E5M2 or E2M1.
constexpr const CodeType& code_type(DType type) {
  if (type == DType::e2m1) return kE2m1;
  return type == DType::e4m3 ? kE4m3 : kE5m2;
}

/// The value of each code of E4M3, E5M2, E2M1, E8M0 or U4. For 4 bits, the low half of the index counts.
inline const std::array<float, 256>& code_values(DType type) {
  static constexpr auto kValues = [] {
    std::array<std::array<float, 256>, kDTypes.size()> values{};
    for (unsigned code = 0; code < 256; ++code) {
      values[PLUMB_E4M3][code] = decode(kE4m3, code);
      values[PLUMB_E5M2][code] = decode(kE5m2, code);
      values[PLUMB_E2M1][code] = decode(kE2m1, code);
      values[PLUMB_E8M0][code] = from_e8m0(code);
      values[PLUMB_U4][code] = static_cast<float>(code % 16);
    }
    return values;
  }();
  return kValues[static_cast<int>(type)];
}

/// A scale of any type.
inline float load_scale(DType type, std::uintptr_t address) {
  return size_of(type) == 1 ? code_values(type)[read<std::uint8_t>(address)] : load(type, address);
}

}  // namespace plumb::detail::cpu
