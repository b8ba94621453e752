// setp and selp.
#include "isa/lanewise.hpp"

namespace plumb::sim {
namespace {

/// A comparison holds for some of these outcomes.
enum Outcome : std::uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

struct Outcomes {
  Lanes less, equal, greater;
};

int take_comparison(Decoder& decoder) {
  // In the order of their sums of outcomes, from 1.
  const int index =
      decoder.take_one_of({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (index >= 0) return index + 1;
  constexpr int kUnsigned[] = {kLess, kLess | kEqual, kGreater, kGreater | kEqual};
  const int unsigned_index = decoder.take_one_of({"lo", "ls", "hi", "hs"});
  if (unsigned_index < 0) decoder.refuse();
  return kUnsigned[unsigned_index];
}

template <class Read>
Outcomes compare(Read a, Read b) {
  return {lanes_where([&](int lane) { return a(lane) < b(lane); }),
          lanes_where([&](int lane) { return a(lane) == b(lane); }),
          lanes_where([&](int lane) { return a(lane) > b(lane); })};
}

/// `read(Warp&, Value)` gives a function from a lane to its number.
template <class Read>
bool decode_setp(Decoder& decoder, Type type, Read read) {
  enum Join : std::int8_t { kNone = -1, kAnd, kOr, kXor };
  const int wanted = take_comparison(decoder);
  const int join = decoder.take_one_of({"and", "or", "xor"});
  const Value out = decoder.predicate(0), opposite = decoder.second_predicate(0);
  const Value a = decoder.value(1, type.stored_bytes()), b = decoder.value(2, type.stored_bytes());
  const Value other = join == kNone ? out : decoder.predicate(3);
  decoder.run([=](Warp& warp, Lanes lanes) {
    const auto [less, equal, greater] = compare(read(warp, a), read(warp, b));
    const auto where = [&](Outcome outcome, Lanes those) { return (wanted & outcome) != 0 ? those : 0; };
    const Lanes holds = where(kLess, less) | where(kEqual, equal) | where(kGreater, greater) |
                        where(kUnordered, ~(less | equal | greater));
    const auto joined = [join, with = warp.predicate(other)](Lanes own) {
      return join == kNone ? own : (join == kAnd ? own & with : (join == kOr ? own | with : own ^ with));
    };
    warp.set_predicate(opposite, joined(~holds), lanes);
    warp.set_predicate(out, joined(holds), lanes);
  });
  return true;
}

template <class T>
bool decode_setp_as(Decoder& decoder, Type type) {
  return decode_setp(decoder, type, [](Warp& warp, Value value) {
    return [row = warp.row<Stored<T>>(value).data()](int lane) { return from_stored<T>(row[lane]); };
  });
}

template <class T>
bool decode_selp(Decoder& decoder) {
  const Value out = decoder.value(0, sizeof(T)), a = decoder.value(1, sizeof(T)), b = decoder.value(2, sizeof(T));
  decoder.run([=, choice = decoder.predicate(3)](Warp& warp, Lanes lanes) {
    const Lanes takes_a = warp.predicate(choice);
    warp.write(out, warp.row<T>(a), lanes & takes_a);
    warp.write(out, warp.row<T>(b), lanes & ~takes_a);
  });
  return true;
}

}  // namespace

bool decode_compare(Decoder& decoder) {
  if (!decoder.is("setp") && !decoder.is("selp")) return false;
  const Type type = decoder.take_type();
  if (decoder.is("selp")) return with_word(type, [&]<class T>(T /*tag*/) { return decode_selp<T>(decoder); });
  if (type.count != 1) decoder.refuse();
  if (!type.is_real()) return with_integer(type, [&]<class T>(T /*tag*/) { return decode_setp_as<T>(decoder, type); });

  const bool flushes = type.format == Format::f32 && decoder.take("ftz");
  if (type.format == Format::f32 && !flushes) return decode_setp_as<float>(decoder, type);
  return decode_setp(decoder, type, [=](Warp& warp, Value value) {
    return [=, &warp](int lane) {
      const double number = decode(type.format, warp.get(value, lane));
      return flushes ? flushed(number) : number;
    };
  });
}

}  // namespace plumb::sim
