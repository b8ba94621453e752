// The instructions by which a warp's lanes exchange registers. They order no memory.
#include <algorithm>

#include "isa/decoder.hpp"

namespace plumb::sim {
namespace {

using Words = Row<std::uint32_t>;

/// `body(Warp&, Lanes)` runs once for each member mask.
template <class Body>
bool among_members(Decoder& decoder, Body body) {
  decoder.expect({"sync"});
  const Value members = decoder.word(decoder.arguments() - 1);
  decoder.converge(members);
  decoder.run([=](Warp& warp, Lanes lanes) {
    const Words masks = warp.row<std::uint32_t>(members);
    for_each_value(masks, lanes, [&](Lanes /*mask*/, Lanes alike) { body(warp, alike); });
  });
  return true;
}

void fill(Warp& warp, Value out, std::uint32_t value, Lanes lanes) {
  Words values;
  values.fill(value);
  warp.write(out, values, lanes);
}

bool decode_shfl(Decoder& decoder) {
  enum Mode : std::int8_t { kUp, kDown, kButterfly, kIndex };
  const int mode = decoder.take_one_of({"up", "down", "bfly", "idx"});
  decoder.expect({"b32"});
  const Value out = decoder.word(0), in_range = decoder.second_predicate(0);
  const Value in = decoder.word(1), operand = decoder.word(2), bounds = decoder.word(3);
  return among_members(decoder, [=](Warp& warp, Lanes lanes) {
    Words values{};
    Lanes valid = 0;
    for (const int lane : Each(lanes)) {
      const int by = static_cast<int>(warp.get(operand, lane) % kLanes);
      const int packed = static_cast<int>(warp.get(bounds, lane)), segment = packed >> 8 & 31;
      const int bound = (lane & segment) | (packed & 31 & ~segment);
      const int sources[] = {lane - by, lane + by, lane ^ by, (lane & segment) | (by & ~segment)};
      const bool is_valid = mode == kUp ? sources[mode] >= bound : sources[mode] <= bound;
      const int source = is_valid ? sources[mode] : lane;
      values[lane] = (lanes & lane_bit(source)) != 0 ? warp.get(in, source) : ~0U;  // Undefined, so NaN.
      valid |= Lanes{is_valid} << lane;
    }
    warp.write(out, values, lanes);
    warp.set_predicate(in_range, valid, lanes);
  });
}

bool decode_vote(Decoder& decoder) {
  enum Mode : std::int8_t { kAll, kAny, kUniform, kBallot };
  const int mode = decoder.take_one_of({"all", "any", "uni", "ballot"});
  const Value out = decoder.value(0, decoder.take_type().bytes()), in = decoder.predicate(1);
  return among_members(decoder, [=](Warp& warp, Lanes lanes) {
    const Lanes votes = warp.predicate(in) & lanes;
    if (mode == kBallot) return fill(warp, out, votes, lanes);
    const bool holds = mode == kAny ? votes != 0 : votes == lanes || (mode == kUniform && votes == 0);
    warp.set_predicate(out, holds ? kAllLanes : 0, lanes);
  });
}

bool decode_redux(Decoder& decoder) {
  const int operation = decoder.take_one_of({"add", "min", "max", "and", "or", "xor"});
  const Type type = decoder.take_type();
  if (type.is_real() || operation < 0) decoder.refuse();
  return among_members(decoder, [=, out = decoder.word(0), in = decoder.word(1)](Warp& warp, Lanes lanes) {
    const auto value_of = [&](int lane) { return static_cast<std::int64_t>(type.extend(warp.get(in, lane))); };
    std::int64_t total = value_of(first_lane(lanes));
    for (const int lane : Each(lanes & (lanes - 1))) {
      const std::int64_t value = value_of(lane);
      total = std::array{total + value, std::min(total, value), std::max(total, value),
                         total & value, total | value,          total ^ value}[operation];
    }
    fill(warp, out, total, lanes);
  });
}

bool decode_match(Decoder& decoder) {
  decoder.expect({"any"});
  decoder.take_type();
  return among_members(decoder, [out = decoder.word(0), in = decoder.any(1)](Warp& warp, Lanes lanes) {
    for_each_value(warp.read_any(in), lanes,
                   [&](std::uint64_t /*value*/, Lanes alike) { fill(warp, out, alike, alike); });
  });
}

}  // namespace

bool decode_shuffle(Decoder& decoder) {
  if (decoder.is("shfl")) return decode_shfl(decoder);
  if (decoder.is("vote")) return decode_vote(decoder);
  if (decoder.is("redux")) return decode_redux(decoder);
  if (decoder.is("match")) return decode_match(decoder);
  if (decoder.is("elect")) {
    return among_members(decoder, [out = decoder.word(0), elected = decoder.predicate(0, 1)](Warp& warp, Lanes lanes) {
      fill(warp, out, first_lane(lanes), lanes);
      warp.set_predicate(elected, lane_bit(first_lane(lanes)), lanes);
    });
  }
  if (!decoder.is("activemask")) return false;
  decoder.expect({"b32"});
  decoder.run([out = decoder.word(0)](Warp& warp, Lanes lanes) { fill(warp, out, lanes, lanes); });
  return true;
}

}  // namespace plumb::sim
