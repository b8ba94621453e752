// Integer arithmetic, logic and bit fields.
#include <algorithm>
#include <functional>
#include <limits>

#include "isa/lanewise.hpp"

namespace plumb::sim {
namespace {

using std::int64_t;
using std::uint32_t;
using std::uint64_t;

uint64_t low_bits(uint64_t count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }

bool decode_predicate_logic(Decoder& decoder) {
  const bool is_not = decoder.is("not");
  const Value out = decoder.predicate(0), first = decoder.predicate(1), second = decoder.predicate(is_not ? 1 : 2);
  const auto combine = [&](auto operation) {
    decoder.run([=](Warp& warp, Lanes lanes) {
      warp.set_predicate(out, operation(warp.predicate(first), warp.predicate(second)), lanes);
    });
    return true;
  };
  if (is_not) return combine([](Lanes a, Lanes /*same*/) { return ~a; });
  if (decoder.is("and")) return combine(std::bit_and{});
  if (decoder.is("or")) return combine(std::bit_or{});
  return decoder.is("xor") && combine(std::bit_xor{});
}

/// Two 16-bit integers in a word.
bool decode_packed(Decoder& decoder, Type type) {
  const bool adds = decoder.is("add"), is_max = decoder.is("max");
  return (adds || is_max || decoder.is("min")) && for_active_lanes(decoder, 2, [=](Operands in) {
           uint64_t result = 0;
           for (const int shift : {0, 16}) {
             const auto a = static_cast<int64_t>(type.extend(in[0] >> shift));
             const auto b = static_cast<int64_t>(type.extend(in[1] >> shift));
             result |= ((adds ? a + b : (is_max ? std::max(a, b) : std::min(a, b))) & 0xFFFF) << shift;
           }
           return result;
         });
}

template <class T>
bool decode_signless(Decoder& decoder) {
  if (decoder.is("add")) return for_all_lanes<T, T, T>(decoder, std::plus{});
  if (decoder.is("sub")) return for_all_lanes<T, T, T>(decoder, std::minus{});
  if (decoder.is("and")) return for_all_lanes<T, T, T>(decoder, std::bit_and{});
  if (decoder.is("or")) return for_all_lanes<T, T, T>(decoder, std::bit_or{});
  if (decoder.is("xor")) return for_all_lanes<T, T, T>(decoder, std::bit_xor{});
  if (decoder.is("not")) return for_all_lanes<T, T>(decoder, std::bit_not{});
  if (decoder.is("neg")) return for_all_lanes<T, T>(decoder, std::negate{});
  if (decoder.is("shl")) {
    return for_all_lanes<T, T, uint32_t>(decoder, [](T a, uint32_t by) { return by < 8 * sizeof(T) ? a << by : 0; });
  }
  if (decoder.is("mul") && decoder.take("lo")) return for_all_lanes<T, T, T>(decoder, std::multiplies{});
  return decoder.is("mad") && decoder.take("lo") &&
         for_all_lanes<T, T, T, T>(decoder, [](T a, T b, T c) { return a * b + c; });
}

template <class T>
bool decode_by_sign(Decoder& decoder) {
  if (decoder.is("shr")) {
    return for_all_lanes<T, T, uint32_t>(decoder, [](T a, uint32_t by) {
      constexpr uint32_t kMost = 8 * sizeof(T) - 1;
      return std::is_unsigned_v<T> && by > kMost ? 0 : a >> std::min(by, kMost);
    });
  }
  if (decoder.is("min") || decoder.is("max")) {
    const T floor = decoder.take("relu") ? 0 : std::numeric_limits<T>::min();
    return for_all_lanes<T, T, T>(decoder, [floor, is_max = decoder.is("max")](T a, T b) {
      return std::max(is_max ? std::max(a, b) : std::min(a, b), floor);
    });
  }
  if constexpr (sizeof(T) < 8) {
    using Wide = std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;
    constexpr auto kProduct = [](T a, T b) { return static_cast<Wide>(a) * static_cast<Wide>(b); };
    if (decoder.is("mul") && decoder.take("wide")) return for_all_lanes<Wide, T, T>(decoder, kProduct);
    if (decoder.is("mad") && decoder.take("wide")) {
      return for_all_lanes<Wide, T, T, Wide>(decoder, [=](T a, T b, Wide c) { return kProduct(a, b) + c; });
    }
  }
  return false;
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t selector = selectors >> 4 * i;
    const uint32_t byte = ((selector & 4) != 0 ? high : low) >> 8 * (selector & 3) & 0xFF;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int i = 0; i < 8; ++i) {
    result |= ((i & 4) != 0 ? a : ~a) & ((i & 2) != 0 ? b : ~b) & ((i & 1) != 0 ? c : ~c) & -(table >> i & 1);
  }
  return result;
}

bool decode_words(Decoder& decoder) {
  using W = uint32_t;
  if (decoder.is("prmt")) return for_all_lanes<W, W, W, W>(decoder, [](auto... in) { return permute_bytes(in...); });
  if (decoder.is("lop3")) return for_all_lanes<W, W, W, W, W>(decoder, [](auto... in) { return look_up(in...); });
  if (!decoder.is("shf")) return false;
  const bool left = decoder.take_one_of({"l", "r"}) == 0, wraps = decoder.take_one_of({"wrap", "clamp"}) == 0;
  return for_all_lanes<W, W, W, W>(decoder, [=](W low, W high, W amount) {
    const W by = wraps ? amount % 32 : std::min(amount, 32U);
    return (uint64_t{high} << 32 | low) >> (left ? 32 - by : by);
  });
}

bool decode_division(Decoder& decoder, Type type) {
  const bool is_remainder = decoder.is("rem");
  return for_active_lanes(decoder, 2, [=](Operands in) -> uint64_t {
    const uint64_t a = type.extend(in[0]), b = type.extend(in[1]);
    if (b == 0) return ~0ULL;  // Unspecified, and compilers do divide before they test.
    if (!type.is_signed()) return is_remainder ? a % b : a / b;
    if (b == ~0ULL) return is_remainder ? 0 : -a;
    const auto signed_a = static_cast<int64_t>(a), signed_b = static_cast<int64_t>(b);
    return is_remainder ? signed_a % signed_b : signed_a / signed_b;
  });
}

bool decode_high_product(Decoder& decoder, Type type) {
  return for_active_lanes(decoder, decoder.is("mad") ? 3 : 2, [=](Operands in) {
    const auto widen = [&](uint64_t bits) -> __uint128_t {
      return type.is_signed() ? __int128_t{static_cast<int64_t>(type.extend(bits))} : type.extend(bits);
    };
    return static_cast<uint64_t>(widen(in[0]) * widen(in[1]) >> type.bits) + in[2];
  });
}

uint64_t extract_field(Type type, Operands in) {
  const uint64_t first = in[1] & 0xFF, length = in[2] & 0xFF;
  if (length == 0) return 0;
  const uint64_t value = type.extend(in[0]);
  const uint64_t shifted = type.is_signed() ? static_cast<int64_t>(value) >> std::min<uint64_t>(first, 63)
                                            : (first < 64 ? value >> first : 0);
  return Type{type.kind, static_cast<int>(std::min<uint64_t>(length, 64))}.extend(shifted);
}

bool decode_bits(Decoder& decoder, Type type) {
  const auto unary = [&](auto compute) {
    return for_active_lanes(decoder, 1, [=](Operands in) -> uint64_t { return compute(type.extend(in[0])); });
  };
  if (decoder.is("abs")) return unary([](uint64_t a) { return static_cast<int64_t>(a) < 0 ? -a : a; });
  if (decoder.is("cnot")) return unary([](uint64_t a) { return a == 0; });
  if (decoder.is("popc")) return unary([](uint64_t a) { return std::popcount(a); });
  if (decoder.is("clz")) return unary([=](uint64_t a) { return type.bits - static_cast<int>(std::bit_width(a)); });
  if (decoder.is("brev")) {
    return unary([=](uint64_t a) {
      uint64_t reversed = 0;
      for (int bit = 0; bit < type.bits; ++bit) reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  }
  if (decoder.is("bfind")) {
    return unary([=, as_shift = decoder.take("shiftamt")](uint64_t a) {
      const int top = static_cast<int>(std::bit_width(type.is_signed() && a >> 63 != 0 ? ~a : a)) - 1;
      return as_shift && top >= 0 ? type.bits - 1 - top : top;
    });
  }
  if (decoder.is("bfe")) return for_active_lanes(decoder, 3, [=](Operands in) { return extract_field(type, in); });
  return decoder.is("bfi") && for_active_lanes(decoder, 4, [](Operands in) {
           const uint64_t first = in[2] & 0xFF;
           if (first >= 64) return in[1];
           const uint64_t field = low_bits(in[3] & 0xFF) << first;
           return (in[1] & ~field) | (in[0] << first & field);
         });
}

}  // namespace

bool decode_integer(Decoder& decoder) {
  if (!decoder.last_type() || decoder.last_type()->is_real()) return false;
  const Type type = decoder.take_type();
  if (type.kind == Type::Kind::predicate) return decode_predicate_logic(decoder);
  if (type.count == 2) return decode_packed(decoder, type);
  if (decoder.is("div") || decoder.is("rem")) return decode_division(decoder, type);
  if ((decoder.is("mul") || decoder.is("mad")) && decoder.take("hi")) return decode_high_product(decoder, type);
  return with_word(type, [&]<class T>(T /*tag*/) { return decode_signless<T>(decoder); }) ||
         with_integer(type, [&]<class T>(T /*tag*/) { return decode_by_sign<T>(decoder); }) || decode_words(decoder) ||
         decode_bits(decoder, type);
}

}  // namespace plumb::sim
