#include "isa/formats.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace plumb::sim {
namespace {

struct Fields {
  int bits, exponent, mantissa;
  std::uint32_t largest;  // The last finite code. Infinity, or else NaN, follows it.
  bool has_infinity;

  [[nodiscard]] constexpr int least_exponent() const { return 2 - (1 << (exponent - 1)); }
  [[nodiscard]] constexpr std::uint32_t sign() const { return 1U << (exponent + mantissa); }
};

constexpr int kTf32Padding = 13;
constexpr std::array<Fields, 10> kFields{{{64, 11, 52, 0, true},
                                          {32, 8, 23, 0x7F7F'FFFF, true},
                                          {32, 8, 10, 0x7F7F'FFFF >> kTf32Padding, true},
                                          {16, 5, 10, 0x7BFF, true},
                                          {16, 8, 7, 0x7F7F, true},
                                          {8, 4, 3, 0x7E, false},
                                          {8, 5, 2, 0x7B, true},
                                          {4, 2, 1, 0x7, false},
                                          {8, 4, 3, 0x7E, false},
                                          {8, 8, 0, 0xFE, false}}};

const Fields& fields_of(Format format) { return kFields[static_cast<int>(format)]; }

float value_of(Format format, std::uint32_t code) {
  const Fields& fields = fields_of(format);
  const std::uint32_t magnitude = code & (fields.sign() - 1);
  const int exponent = static_cast<int>(magnitude >> fields.mantissa);
  const std::uint32_t fraction = magnitude & ((1U << fields.mantissa) - 1);
  double value = NAN;
  if (magnitude > fields.largest) {
    if (fields.has_infinity && fraction == 0) value = INFINITY;
  } else if (exponent == 0 && format != Format::ue8m0) {
    value = std::ldexp(fraction, fields.least_exponent() - fields.mantissa);
  } else {
    value = std::ldexp(fraction + (1U << fields.mantissa), exponent - 1 + fields.least_exponent() - fields.mantissa);
  }
  return static_cast<float>((code & fields.sign()) != 0 && format != Format::ue4m3 ? -value : value);
}

std::uint64_t encode_power_of_two(double value, Rounding rounding, bool saturate) {
  if (std::isnan(value)) return 0xFF;
  const std::uint64_t bits = encode(Format::f32, std::abs(value), rounding);
  const bool rounds_up = rounding == Rounding::up && (bits & 0x7F'FFFF) != 0 && bits > 0x40'0000;
  return std::min<std::uint64_t>((bits >> 23) + int{rounds_up}, saturate ? 0xFE : 0xFF);
}

}  // namespace

int bits_of(Format format) { return fields_of(format).bits; }

const float* values_of(Format format) {
  static auto& tables = *new std::array<std::vector<float>, kFields.size()>;
  std::vector<float>& table = tables[static_cast<int>(format)];
  if (table.empty()) {
    for (std::uint32_t code = 0; code >> bits_of(format) == 0; ++code) table.push_back(value_of(format, code));
  }
  return table.data();
}

double decode(Format format, std::uint64_t code) {
  const auto word = static_cast<std::uint32_t>(code);
  switch (format) {
    case Format::f64:
      return std::bit_cast<double>(code);
    case Format::f32:
      return std::bit_cast<float>(word);
    case Format::tf32:
      return std::bit_cast<float>(word >> kTf32Padding << kTf32Padding);
    default:
      return values_of(format)[word & ((1U << bits_of(format)) - 1)];
  }
}

std::uint64_t encode(Format format, double value, Rounding rounding, bool saturate) {
  const auto bits = std::bit_cast<std::uint64_t>(value);
  if (format == Format::f64) return bits;
  if (format == Format::ue8m0) return encode_power_of_two(value, rounding, saturate);
  const Fields& fields = fields_of(format);
  const int padding = format == Format::tf32 ? kTf32Padding : 0;
  if (std::isnan(value)) return std::uint64_t{fields.sign() - 1} << padding;

  const bool negative = bits >> 63 != 0;
  const int true_exponent = static_cast<int>(bits >> 52 & 0x7FF) - 1023;
  const int exponent = std::max(true_exponent, fields.least_exponent());
  const std::uint64_t significand = (bits & ((1ULL << 52) - 1)) | std::uint64_t{true_exponent > -1023} << 52;
  const int dropped = std::min(52 - fields.mantissa + exponent - true_exponent, 62);
  const std::uint64_t unit = 1ULL << dropped;
  const bool outward = rounding == (negative ? Rounding::down : Rounding::up);
  const bool nearest = rounding == Rounding::nearest_even || rounding == Rounding::nearest_away;
  std::uint64_t bias = outward ? unit - 1 : 0;
  if (nearest) bias = unit / 2 - (rounding == Rounding::nearest_even ? ~significand >> dropped & 1 : 0);

  // The significand's leading one carries into the exponent's field.
  std::uint64_t code =
      (std::uint64_t{1} * (exponent - fields.least_exponent()) << fields.mantissa) + ((significand + bias) >> dropped);
  if (code > fields.largest) code = fields.largest + int{!saturate && (nearest || outward || std::isinf(value))};
  return (code | (negative ? fields.sign() : 0)) << padding;
}

double flushed(double value) { return std::abs(value) < 0x1p-126 ? std::copysign(0, value) : value; }

}  // namespace plumb::sim
