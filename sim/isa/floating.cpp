// Floating-point arithmetic. Approximate instructions give the rounded true value.
#include <algorithm>
#include <cmath>

#include "isa/halves.hpp"
#include "isa/lanewise.hpp"

namespace plumb::sim {
namespace {

/// The sum rounded to odd, which any later rounding to a narrower format takes as it would the true sum.
double sticky_sum(double a, double b) {
  const double sum = a + b, b_part = sum - a;
  const double error = (a - (sum - b_part)) + (b - b_part);
  if (!std::isfinite(sum) || error == 0 || std::bit_cast<std::uint64_t>(sum) % 2 != 0) return sum;
  return std::nextafter(sum, error * INFINITY);
}

/// Positive zero is above negative zero, and a number beats a NaN.
template <class T>
T larger(T a, T b) {
  return b != b || a > b || (a == b && std::signbit(b)) ? a : b;  // NOLINT(misc-redundant-expression)
}

struct Function {
  std::string_view name;
  std::size_t operands;
  double (*narrow)(double, double, double);
  double (*wide)(double, double, double) = narrow;  // For FP64.
};

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OF_ABC(...) \
  []([[maybe_unused]] double a, [[maybe_unused]] double b, [[maybe_unused]] double c) { return __VA_ARGS__; }
constexpr Function kFunctions[] = {{"add", 2, OF_ABC(sticky_sum(a, b)), OF_ABC(a + b)},
                                   {"sub", 2, OF_ABC(sticky_sum(a, -b)), OF_ABC(a - b)},
                                   {"fma", 3, OF_ABC(sticky_sum(a * b, c)), OF_ABC(std::fma(a, b, c))},
                                   {"mul", 2, OF_ABC(a * b)},
                                   {"div", 2, OF_ABC(a / b)},
                                   {"max", 2, OF_ABC(larger(a, b))},
                                   {"min", 2, OF_ABC(-larger(-a, -b))},
                                   {"copysign", 2, OF_ABC(std::copysign(b, a))},
                                   {"neg", 1, OF_ABC(-a)},
                                   {"abs", 1, OF_ABC(std::abs(a))},
                                   {"rcp", 1, OF_ABC(1 / a)},
                                   {"sqrt", 1, OF_ABC(std::sqrt(a))},
                                   {"rsqrt", 1, OF_ABC(1 / std::sqrt(a))},
                                   {"ex2", 1, OF_ABC(std::exp2(a))},
                                   {"lg2", 1, OF_ABC(std::log2(a))},
                                   {"tanh", 1, OF_ABC(std::tanh(a))},
                                   {"sin", 1, OF_ABC(std::sin(a))},
                                   {"cos", 1, OF_ABC(std::cos(a))}};
// It multiplies by a reciprocal, which is flushed to zero above 2^126.
constexpr Function kApproximateDivision{"div", 2, OF_ABC(std::abs(b) > 0x1p126 ? a * std::copysign(0, b) : a / b)};
#undef OF_ABC

struct Modifiers {
  bool operator==(const Modifiers&) const = default;

  Rounding rounding = Rounding::nearest_even;
  bool flushes = false, saturates = false, rectifies = false, keeps_nan = false;
};

bool decode_plain_f32(Decoder& decoder) {
  using Bits = std::uint32_t;
  const auto binary = [&](auto compute) {
    return for_all_lanes<Bits, float, float>(decoder, [=](float a, float b) { return bits_of_result(compute(a, b)); });
  };
  if (decoder.is("add")) return binary([](float a, float b) { return a + b; });
  if (decoder.is("sub")) return binary([](float a, float b) { return a - b; });
  if (decoder.is("mul")) return binary([](float a, float b) { return a * b; });
  if (decoder.is("max") && decoder.arguments() == 3) return binary([](float a, float b) { return larger(a, b); });
  if (decoder.is("neg")) return for_all_lanes<Bits, float>(decoder, [](float a) { return bits_of_result(-a); });
  if (decoder.is("abs"))
    return for_all_lanes<Bits, float>(decoder, [](float a) { return bits_of_result(std::abs(a)); });
  return decoder.is("fma") && for_all_lanes<Bits, float, float, float>(
                                  decoder, [](float a, float b, float c) { return bits_of_result(std::fma(a, b, c)); });
}

/// FP32 holds the product of two 16-bit floats exactly, unless it is far below their range.
bool decode_product_of_pairs(Decoder& decoder, Format format) {
  using Bits = std::uint32_t;
  return decoder.is("mul") && with_half(format, [&]<Format Half>() {
           return for_all_lanes<Bits, Bits, Bits>(decoder, [](Bits a, Bits b) {
             return narrow<Half>(widen<Half>(a >> 16) * widen<Half>(b >> 16)) << 16 |
                    narrow<Half>(widen<Half>(a) * widen<Half>(b));
           });
         });
}

std::uint64_t apply(const Function& function, Type type, Modifiers modifiers, Operands codes) {
  const bool flushes = modifiers.flushes && type.format != Format::f64;
  double in[3] = {};
  bool has_nan = false;
  for (std::size_t i = 0; i < function.operands; ++i) {
    in[i] = decode(type.format, codes[i]);
    if (flushes) in[i] = flushed(in[i]);
    has_nan |= std::isnan(in[i]);
  }
  double result = (type.format == Format::f64 ? function.wide : function.narrow)(in[0], in[1], in[2]);
  if (modifiers.keeps_nan && has_nan) result = NAN;
  if (modifiers.rectifies && result <= 0) result = 0;
  if (modifiers.saturates) result = result > 0 ? std::min(result, 1.0) : 0;
  const std::uint64_t code = encode(type.format, result, modifiers.rounding);
  return flushes ? encode(type.format, flushed(decode(type.format, code))) : code;
}

}  // namespace

bool decode_floating(Decoder& decoder) {
  const Function* function = std::ranges::find(kFunctions, decoder.root(), &Function::name);
  if (function == std::end(kFunctions) || !decoder.last_type() || !decoder.last_type()->is_real()) return false;
  const Type type = decoder.take_type();
  if (decoder.take_one_of({"approx", "full"}) == 0 && decoder.is("div")) function = &kApproximateDivision;
  const Modifiers modifiers{
      .rounding = static_cast<Rounding>(std::max(decoder.take_one_of({"rn", "rz", "rm", "rp"}), 0)),
      .flushes = decoder.take("ftz"),
      .saturates = decoder.take("sat"),
      .rectifies = decoder.take("relu"),
      .keeps_nan = decoder.take("NaN")};
  if ((type.format == Format::f64 && modifiers.rounding != Rounding::nearest_even) ||
      (type.format == Format::f16 && modifiers.flushes)) {
    decoder.refuse();
  }
  if (type.format == Format::f32 && type.count == 1 && modifiers == Modifiers{} && decode_plain_f32(decoder))
    return true;
  if (type.count == 2 && modifiers == Modifiers{} && decode_product_of_pairs(decoder, type.format)) return true;
  return for_active_lanes(decoder, function->operands, [=](Operands in) {
    const std::uint64_t low = apply(*function, type, modifiers, in);
    if (type.count == 1) return low;
    for (std::uint64_t& operand : in) operand >>= type.bits;
    return low | apply(*function, type, modifiers, in) << type.bits;
  });
}

}  // namespace plumb::sim
