// The floating-point formats.
#pragma once

#include <bit>
#include <cstdint>

namespace plumb::sim {

enum class Format : std::uint8_t { f64, f32, tf32, f16, bf16, e4m3, e5m2, e2m1, ue4m3, ue8m0 };

enum class Rounding : std::uint8_t { nearest_even, zero, down, up, nearest_away };

int bits_of(Format format);

/// For a format of up to 16 bits: the value of each code.
const float* values_of(Format format);

/// Bits above the format's are ignored.
double decode(Format format, std::uint64_t code);

/// With `saturate`, infinities and overflows give the largest finite value.
std::uint64_t encode(Format format, double value, Rounding rounding = Rounding::nearest_even, bool saturate = false);

/// A GPU gives one NaN, whatever it was given.
inline std::uint32_t bits_of_result(float value) {
  return value == value ? std::bit_cast<std::uint32_t>(value) : 0x7FFF'FFFF;  // NOLINT(misc-redundant-expression)
}

/// An FP32 subnormal becomes a zero of its sign.
double flushed(double value);

}  // namespace plumb::sim
