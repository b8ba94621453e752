// cvt.
#include <algorithm>
#include <cmath>

#include "isa/halves.hpp"
#include "isa/lanewise.hpp"

namespace plumb::sim {
namespace {

using std::uint64_t;

struct Conversion {
  [[nodiscard]] uint64_t operator()(uint64_t code) const {
    double value = from.is_real() ? decode(from.format, code) : from_integer(from.extend(code));
    if (flushes && from.format == Format::f32) value = flushed(value);
    if (to_whole) value = rounded(value);
    if (!to.is_real()) return to_integer(value);
    if (rectifies && value <= 0) value = 0;
    if (clamps) value = value > 0 ? std::min(value, 1.0) : 0;
    if (flushes && to.format == Format::f32) value = flushed(value);
    return encode(to.format, value, rounding, stays_finite);
  }

  [[nodiscard]] double from_integer(uint64_t bits) const {
    const bool negative = from.is_signed() && bits >> 63 != 0;
    uint64_t magnitude = negative ? -bits : bits;
    // Bits that a double cannot hold must still count in the next rounding.
    if (to.format != Format::f64 && magnitude >> 53 != 0 && magnitude % 2048 != 0)
      magnitude = (magnitude & ~2047ULL) | 2048;
    return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
  }

  [[nodiscard]] double rounded(double value) const {
    if (rounding == Rounding::zero) return std::trunc(value);
    if (rounding == Rounding::nearest_even) return std::nearbyint(value);
    return rounding == Rounding::down ? std::floor(value) : std::ceil(value);
  }

  [[nodiscard]] uint64_t to_integer(double value) const {
    if (std::isnan(value)) return to.bits == 64 || from.bits == 64 ? to.extend(1ULL << (to.bits - 1)) : 0;
    const int magnitude_bits = to.bits - int{to.is_signed()};
    const double end = std::ldexp(1, magnitude_bits);
    if (value >= end) return ~0ULL >> (64 - magnitude_bits);
    if (!to.is_signed()) return static_cast<uint64_t>(std::max(value, 0.0));
    return static_cast<std::int64_t>(std::max(value, -end));
  }

  Type to, from;
  Rounding rounding = Rounding::nearest_even;
  bool to_whole = false, flushes = false, clamps = false, rectifies = false, stays_finite = false;
};

bool decode_between_integers(Decoder& decoder, Type to, Type from) {
  decoder.run([=, out = decoder.any(0), in = decoder.any(1)](Warp& warp, Lanes lanes) {
    Row<uint64_t> values = warp.read_any(in);
    for (uint64_t& value : values) value = to.extend(from.extend(value));
    warp.write_any(out, values, lanes);
  });
  return true;
}

/// From or to FP32, with no other modifier than rounding to nearest.
bool decode_halves(Decoder& decoder, Type to, Type from) {
  using Bits = std::uint32_t;
  if (to.format == Format::f32 && from.count == 1) {
    return with_half(from.format, [&]<Format Half>() {
      return for_all_lanes<Bits, Bits>(decoder, [](Bits code) { return bits_of_result(widen<Half>(code)); });
    });
  }
  return from.format == Format::f32 && to.count == 2 && with_half(to.format, [&]<Format Half>() {
           return for_all_lanes<Bits, float, float>(
               decoder, [](float high, float low) { return narrow<Half>(high) << 16 | narrow<Half>(low); });
         });
}

}  // namespace

bool decode_convert(Decoder& decoder) {
  if (!decoder.is("cvt")) return false;
  const Type to = decoder.take_type(), from = decoder.take_type();
  if (!to.is_real() && !from.is_real()) return decode_between_integers(decoder, to, from);

  const int whole_rounding = decoder.take_one_of({"rni", "rzi", "rmi", "rpi"});
  const int rounding = std::max({decoder.take_one_of({"rn", "rz", "rm", "rp", "rna"}), whole_rounding, 0});
  const Conversion convert{.to = to,
                           .from = from,
                           .rounding = static_cast<Rounding>(rounding),
                           .to_whole = whole_rounding >= 0,
                           .flushes = decoder.take("ftz"),
                           .clamps = decoder.take("sat"),
                           .rectifies = decoder.take("relu"),
                           .stays_finite = decoder.take("satfinite")};
  const bool is_plain = rounding == 0 && !convert.to_whole && !convert.flushes && !convert.clamps &&
                        !convert.rectifies && !convert.stays_finite;
  if (is_plain && to.is_real() && from.is_real() && decode_halves(decoder, to, from)) return true;
  const bool has_two_operands = to.count > from.count;
  return for_active_lanes(decoder, has_two_operands ? 2 : 1, [=](Operands in) {
    if (to.count == 1) return convert(in[0]);
    if (has_two_operands) return convert(in[0]) << to.bits | convert(in[1]);
    return convert(in[0] >> from.bits) << to.bits | convert(in[0]);
  });
}

}  // namespace plumb::sim
