// What the user states about a kernel's arguments.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "analysis/values/kernel.hpp"

namespace plumb::check {

// `arg2`, or `arg0[8]` for the field at byte 8.
struct ArgumentName {
  uint32_t position = 0;
  std::optional<uint32_t> offset;
};

struct Fact {
  std::string text;
  ArgumentName argument;
  int bits = 64;  // how many low bits it gives
  uint64_t value = 0;

  bool exact() const { return bits == 64; }
  // The kernel has the argument, and it can hold the value.
  bool fits(const Function& kernel) const;
  bool contradicts(const Fact& other) const {
    return argument.position == other.argument.position &&
           argument.offset.value_or(0) == other.argument.offset.value_or(0) &&
           ((value ^ other.value) & low_mask(std::min(bits, other.bits))) != 0;
  }
};

// Both throw BadInput.
ArgumentName parse_argument_name(std::string_view text);
Fact parse_fact(std::string_view text);

// The strongest fact about the field that an Op::kArgument node starts, or null.
const Fact* fact_about(const Node& argument, std::span<const Fact> facts);

KnownBits stated_bits(const Kernel& kernel, const Node& argument, std::span<const Fact> facts);

}  // namespace plumb::check
