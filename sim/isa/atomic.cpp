// atom and red.
#include <algorithm>
#include <cstring>
#include <utility>

#include "isa/ordering.hpp"

namespace plumb::sim {
namespace {

using std::uint64_t;

enum class Operation : std::uint8_t {
  add,
  bit_and,
  bit_or,
  bit_xor,
  min,
  max,
  exchange,
  increment,
  decrement,
  swap_if
};

uint64_t combine(Operation operation, Type type, uint64_t old, uint64_t operand, uint64_t replacement) {
  if (type.is_real()) {
    uint64_t sums = 0;
    for (int shift = 0; shift < type.count * type.bits; shift += type.bits) {
      sums |= encode(type.format, decode(type.format, old >> shift) + decode(type.format, operand >> shift)) << shift;
    }
    return sums;
  }
  old = type.extend(old);
  operand = type.extend(operand);
  const bool is_less =
      type.is_signed() ? static_cast<std::int64_t>(old) < static_cast<std::int64_t>(operand) : old < operand;
  // In the order of the enumeration.
  const uint64_t results[] = {old + operand,
                              old & operand,
                              old | operand,
                              old ^ operand,
                              is_less ? old : operand,
                              is_less ? operand : old,
                              operand,
                              is_less ? old + 1 : 0,
                              old == 0 || old > operand ? operand : old - 1,
                              old == operand ? replacement : old};
  return results[static_cast<int>(operation)];
}

/// The bytes that a reduction can change, as the first and their number. A mask leaves the others to other threads.
std::pair<int, int> bytes_changed(Operation operation, Type type, uint64_t operand) {
  const bool is_bitwise = operation >= Operation::bit_and && operation <= Operation::bit_xor;
  if (!is_bitwise) return {0, type.bytes()};
  const uint64_t bits =
      Type{Type::Kind::unsigned_integer, type.bits}.extend(operation == Operation::bit_and ? ~operand : operand);
  if (bits == 0) return {0, 0};
  const int first = std::countr_zero(bits) / 8;
  return {first, (static_cast<int>(std::bit_width(bits)) + 7) / 8 - first};
}

uint64_t generic_address(Space space, uint64_t address) {
  return space == Space::generic ? address : window_of(space) + address;
}

}  // namespace

Ordering take_ordering(Decoder& decoder) {
  const int index = decoder.take_one_of({"release", "acq_rel", "acquire", "relaxed", "volatile"});
  decoder.take_scope();
  return {.is_strong = index >= 0, .releases = index == 0 || index == 1};
}

void acquire_at(Warp& warp, int lane, Space space, uint64_t address) {
  const Cluster& cluster = warp.cluster;
  address = generic_address(space, address);
  if (const auto found = cluster.released.find(address); found != cluster.released.end()) {
    warp.clock.acquire(lane_bit(lane), found->second);
  }
  const auto releaser = cluster.released_in_grid.find(address);
  if (releaser != cluster.released_in_grid.end() && releaser->second != cluster.origin) {
    warp.clock.see(lane_bit(lane), kOtherClusters);
  }
}

void release_at(Warp& warp, int lane, Space space, uint64_t address, Ordering ordering) {
  if (!ordering.releases && warp.clock.fenced.is_empty()) return;
  Cluster& cluster = warp.cluster;
  address = generic_address(space, address);
  Clock& released = cluster.released[address];
  ordering.releases ? warp.clock.release(lane_bit(lane), released) : released.join(warp.clock.fenced);
  if (space_of(address) == Space::global) cluster.released_in_grid.emplace(address, cluster.origin);
}

bool decode_atomic(Decoder& decoder) {
  if (!decoder.is("atom") && !decoder.is("red")) return false;
  const Ordering ordering = take_ordering(decoder);
  const Space space = decoder.take_space();
  const Type type = decoder.take_type();
  const int index = decoder.take_one_of({"add", "and", "or", "xor", "min", "max", "exch", "inc", "dec", "cas"});
  const auto operation = static_cast<Operation>(index);
  if (index < 0 || (type.is_real() && operation != Operation::add)) decoder.refuse();
  decoder.take("noftz");

  const bool returns = decoder.is("atom");
  const Value out = returns ? decoder.any(0) : Value{}, operand = decoder.any(int{returns} + 1);
  const Value replacement = operation == Operation::swap_if ? decoder.any(3) : operand;
  decoder.run([=, target = decoder.address(int{returns})](Warp& warp, Lanes lanes) {
    for (const int lane : Each(lanes)) {
      Accessor accessor(warp, lane_bit(lane), kRead | kWrite | kStrong);
      const uint64_t address = target.at(warp, lane);
      require_aligned(address, type.bytes());
      const auto [first, count] =
          returns ? std::pair(0, type.bytes()) : bytes_changed(operation, type, warp.get(operand, lane));
      std::byte* memory = accessor.touch(space, address + first, count);
      uint64_t old = 0;
      std::memcpy(&old, memory, count);
      const uint64_t result =
          combine(operation, type, old, warp.get(operand, lane) >> 8 * first, warp.get(replacement, lane));
      std::memcpy(memory, &result, count);
      if (returns) {
        warp.set(out, lane, old);
        acquire_at(warp, lane, space, address);
      }
      release_at(warp, lane, space, address, ordering);
    }
  });
  return true;
}

}  // namespace plumb::sim
