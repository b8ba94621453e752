// mov, and the instructions that compute addresses.
#include "isa/lanewise.hpp"

namespace plumb::sim {
namespace {

using std::uint64_t;

/// One operand of any size, and a result of any size.
template <class Compute>
bool map_row(Decoder& decoder, Compute compute) {
  decoder.run([=, out = decoder.any(0), in = decoder.address(1)](Warp& warp, Lanes lanes) {
    Row<uint64_t> values = warp.read_any(in.base);
    for (uint64_t& value : values) value = compute(value + in.offset);
    warp.write_any(out, values, lanes);
  });
  return true;
}

bool decode_pack(Decoder& decoder, Type type) {
  const Type part{type.kind, 8 * type.bytes() / static_cast<int>(decoder.argument(1).terms)};
  decoder.run([part, out = decoder.any(0), parts = decoder.list(1)](Warp& warp, Lanes lanes) {
    Row<uint64_t> whole{};
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Row<uint64_t> values = warp.read_any(parts[i]);
      for (int lane = 0; lane < kLanes; ++lane)
        whole[lane] |= values[lane] << (64 - part.bits) >> (64 - part.bits * (i + 1));
    }
    warp.write_any(out, whole, lanes);
  });
  return true;
}

bool decode_unpack(Decoder& decoder, Type type) {
  const int bits = 8 * type.bytes() / static_cast<int>(decoder.argument(0).terms);
  decoder.run([bits, parts = decoder.list(0), in = decoder.any(1)](Warp& warp, Lanes lanes) {
    Row<uint64_t> rest = warp.read_any(in);
    for (const Value part : parts) {
      warp.write_any(part, rest, lanes);
      for (uint64_t& value : rest) value >>= bits;
    }
  });
  return true;
}

bool decode_mov(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (type.kind == Type::Kind::predicate) {
    decoder.run([out = decoder.predicate(0), in = decoder.predicate(1)](Warp& warp, Lanes lanes) {
      warp.set_predicate(out, warp.predicate(in), lanes);
    });
    return true;
  }
  if (decoder.term(1).kind == Term::Kind::name) {
    // A clock, which counts the cluster's instructions in whole turns, and its own readings.
    decoder.run([out = decoder.any(0)](Warp& warp, Lanes lanes) {
      ++warp.cluster.instructions;
      for (const int lane : Each(lanes)) warp.set(out, lane, warp.cluster.instructions);
    });
    return true;
  }
  if (decoder.argument(1).terms > 1) return decode_pack(decoder, type);
  if (decoder.argument(0).terms > 1) return decode_unpack(decoder, type);
  const bool is_literal = decoder.term(1).kind == Term::Kind::literal;
  if (decoder.argument(1).offset != 0 || (!is_literal && decoder.any(1).bytes != decoder.any(0).bytes)) {
    return map_row(decoder, [](uint64_t value) { return value; });
  }
  return with_word(type,
                   [&]<class T>(T /*tag*/) { return for_all_lanes<T, T>(decoder, [](T value) { return value; }); });
}

bool decode_cvta(Decoder& decoder) {
  const uint64_t window = window_of(decoder.take_space());
  if (decoder.take_type().bits != 64) decoder.refuse();
  if (decoder.take("to")) return map_row(decoder, [=](uint64_t generic) { return generic - window; });
  return map_row(decoder, [=](uint64_t address) { return address + window; });
}

}  // namespace

bool decode_move(Decoder& decoder) {
  if (decoder.is("mov")) return decode_mov(decoder);
  if (decoder.is("cvta")) return decode_cvta(decoder);
  if (decoder.is("mapa")) {
    decoder.take_space();
    decoder.take_type();
    constexpr uint64_t kRankBits = std::uint32_t{~kSharedOffsetMask};
    return for_active_lanes(decoder, 2, [offset = decoder.argument(1).offset](Operands in) {
      return ((in[0] + offset) & ~kRankBits) | (in[1] << kRankShift & kRankBits);
    });
  }
  if (!decoder.is("isspacep")) return false;
  decoder.run([space = decoder.take_space(), out = decoder.predicate(0), in = decoder.any(1)](Warp& warp, Lanes lanes) {
    warp.set_predicate(out, lanes_where([&](int lane) { return space_of(warp.get(in, lane)) == space; }), lanes);
  });
  return true;
}

}  // namespace plumb::sim
