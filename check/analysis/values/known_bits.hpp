// Integers of which some bits are known, at any width from 1 to 64.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <span>

#include "ir/ir.hpp"

namespace plumb::check {

constexpr uint64_t low_mask(int bits) { return bits >= 64 ? UINT64_MAX : (uint64_t{1} << bits) - 1; }

// The bits above the value's width are known zeros, so a value needs no width of its own.
struct KnownBits {
  uint64_t zero = 0;
  uint64_t one = 0;

  static constexpr KnownBits constant(uint64_t value) { return {~value, value}; }
  static constexpr KnownBits unknown(int width) { return {~low_mask(width), 0}; }
  static constexpr KnownBits at_most(uint64_t limit) { return unknown(static_cast<int>(std::bit_width(limit))); }
  static constexpr KnownBits congruent(int width, int bits, uint64_t remainder) {
    const uint64_t mask = low_mask(std::min(bits, width));
    return {~low_mask(width) | (~remainder & mask), remainder & mask};
  }

  constexpr bool is_constant() const { return (zero | one) == UINT64_MAX; }
  constexpr bool may_be(uint64_t value) const { return ((value & zero) | (~value & one)) == 0; }
  constexpr uint64_t maximum() const { return ~zero; }
  constexpr int trailing_zeros() const { return std::countr_one(zero); }
  constexpr int trailing_known() const { return std::countr_one(zero | one); }
  constexpr KnownBits join(KnownBits other) const { return {zero & other.zero, one & other.one}; }
  constexpr auto operator<=>(const KnownBits&) const = default;
};

// `width` is the result's and `from` the first operand's. Division by zero has no value.
std::optional<uint64_t> fold(Op op, int width, int from, uint64_t a, uint64_t b, uint64_t c);

// The same for up to 32 results. An operand is as long as they are, or is one value for all. Returns those that have a
// value.
using Numbers = std::span<const uint64_t>;
uint32_t fold_each(Op op, int width, int from, Numbers a, Numbers b, Numbers c, std::span<uint64_t> results);

// Holds for the result of every choice of operands that the inputs allow.
KnownBits transfer(Op op, int width, int from, KnownBits a, KnownBits b, KnownBits c);

// The same for each of the results. An operand is as long as they are, or is one value for them all.
using Column = std::span<const KnownBits>;
void transfer_each(Op op, int width, int from, Column a, Column b, Column c, std::span<KnownBits> results);

}  // namespace plumb::check
