// What the user states about a kernel's arguments and launches.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "analysis/values/kernel.hpp"

namespace plumb::check {

// `arg2`, or `arg0[8]` for the field at byte 8.
struct ArgumentName {
  uint32_t position = 0;
  std::optional<uint32_t> offset;
};

struct Fact {
  // arg2=129 or arg0%16=0; arg2<=4096; block.x=128; grid.x=512.
  enum Kind : uint8_t { kValue, kLimit, kBlock, kGrid };

  std::string text;
  Kind kind = kValue;
  ArgumentName argument;  // of a block or grid, the position is the axis
  int bits = 64;          // how many low bits it gives
  uint64_t value = 0;

  bool exact() const { return bits == 64; }
  // The kernel has the argument, and it can hold the value.
  bool fits(const Function& kernel) const;
  // The same for facts that can contradict each other.
  auto subject() const { return std::tuple(kind, argument.position, argument.offset.value_or(0)); }
  bool contradicts(const Fact& other) const {
    return kind != kLimit && subject() == other.subject() &&
           ((value ^ other.value) & low_mask(std::min(bits, other.bits))) != 0;
  }
};

// Both throw BadInput.
ArgumentName parse_argument_name(std::string_view text);
Fact parse_fact(std::string_view text);

// Throws BadInput for a block that no GPU has.
Launch launch_from(std::span<const Fact> facts);

// The strongest fact about each field's value, in the order that the next two need.
std::vector<Fact> facts_by_field(std::span<const Fact> facts);

// The fact about the field that an Op::kArgument node starts, or null.
const Fact* fact_about(const Node& argument, std::span<const Fact> facts);

KnownBits stated_bits(const Kernel& kernel, const Node& argument, std::span<const Fact> facts);

}  // namespace plumb::check
