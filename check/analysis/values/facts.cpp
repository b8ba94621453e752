#include "analysis/values/facts.hpp"

#include <charconv>

namespace plumb::check {
namespace {

constexpr uint32_t kLargestBlock = 1024;

bool take(std::string_view& text, std::string_view prefix) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

template <class Integer>
bool take_number(std::string_view& text, Integer& number) {
  const int base = take(text, "0x") || take(text, "0X") ? 16 : 10;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  text.remove_prefix(end - text.data());
  return error == std::errc{};
}

bool take_argument(std::string_view& text, ArgumentName& name) {
  if (!take(text, "arg") || !take_number(text, name.position)) return false;
  return !take(text, "[") || (take_number(text, name.offset.emplace()) && take(text, "]"));
}

bool take_dimension(std::string_view& text, Fact& fact) {
  const bool block = take(text, "block.");
  if (!block && !take(text, "grid.")) return false;
  fact.kind = block ? Fact::kBlock : Fact::kGrid;
  for (const char* axis : {"x", "y", "z"}) {
    if (take(text, axis)) return true;
    ++fact.argument.position;
  }
  return false;
}

const Fact* find(std::span<const Fact> facts, uint32_t position, uint32_t offset) {
  const std::tuple wanted(Fact::kValue, position, offset);
  const auto found = std::ranges::lower_bound(facts, wanted, {}, &Fact::subject);
  return found != facts.end() && found->subject() == wanted ? &*found : nullptr;
}

bool at_end(std::string_view text) { return take(text, "") && text.empty(); }

}  // namespace

bool Fact::fits(const Function& kernel) const {
  if (kind == kBlock || kind == kGrid) return true;
  if (argument.position >= kernel.parameters.size()) return false;
  const uint32_t size = kernel.parameters[argument.position].size, offset = argument.offset.value_or(0);
  if (offset >= size) return false;
  const uint32_t room = 8 * std::min(size - offset, 8U);
  return !exact() || value <= low_mask(static_cast<int>(room)) || ~value <= low_mask(static_cast<int>(room) - 1);
}

ArgumentName parse_argument_name(std::string_view text) {
  ArgumentName name;
  if (std::string_view rest = text; !take_argument(rest, name) || !at_end(rest)) {
    throw BadInput("'" + std::string(text) + "' is no argument: write arg1, or arg0[8] for the field at byte 8");
  }
  return name;
}

Fact parse_fact(std::string_view text) {
  Fact fact{.text = std::string(text)};
  const auto refuse = [&](const char* why) { throw BadInput("'" + fact.text + "' is no fact: " + why); };
  const char* forms =
      "write arg2=129, arg2<=4096, arg0%16=0, arg0[8]%64=32 for the field at byte 8, block.x=128 or grid.x=64";
  const bool dimension = take_dimension(text, fact);
  if (!dimension && (fact.kind != Fact::kValue || !take_argument(text, fact.argument))) refuse(forms);
  const bool congruence = !dimension && take(text, "%");
  uint64_t modulus = 0;
  if (!dimension && !congruence && take(text, "<=")) {
    fact.kind = Fact::kLimit;
  } else if ((congruence && !take_number(text, modulus)) || !(take(text, "==") || take(text, "="))) {
    refuse(forms);
  }
  const bool negative = !congruence && fact.kind == Fact::kValue && take(text, "-");
  if (!take_number(text, fact.value) || !at_end(text)) refuse(forms);
  if (dimension && (fact.value == 0 || fact.value > (fact.kind == Fact::kBlock ? kLargestBlock : INT32_MAX)))
    refuse("a block has 1 to 1024 threads, and a grid 1 to 2147483647 blocks");
  if (negative) fact.value = -fact.value;
  if (congruence) {
    if (fact.value >= modulus) refuse("the remainder must be less than the modulus");
    fact.bits = std::countr_zero(modulus);  // Only the power of two in a modulus bears on alignment.
  }
  return fact;
}

Launch launch_from(std::span<const Fact> facts) {
  Launch launch;
  for (const Fact& fact : facts) {
    const Launch::Field field{fact.argument.position, fact.argument.offset.value_or(0)};
    if (fact.kind == Fact::kValue) {
      launch.described.insert(field);
    } else if (fact.kind == Fact::kLimit) {
      uint64_t& limit = launch.limits.try_emplace(field, fact.value).first->second;
      limit = std::min(limit, fact.value);
    } else {
      std::array<uint32_t, 3>& size = fact.kind == Fact::kBlock ? launch.block : launch.grid;
      if (size[0] == 0) size.fill(1);
      size[field.first] = fact.value;
    }
  }
  if (launch.block[0] * launch.block[1] * launch.block[2] > kLargestBlock)
    throw BadInput("the facts give a block more than 1024 threads");
  return launch;
}

std::vector<Fact> facts_by_field(std::span<const Fact> facts) {
  std::map<std::tuple<Fact::Kind, uint32_t, uint32_t>, const Fact*> strongest;
  for (const Fact& fact : facts) {
    if (fact.kind != Fact::kValue) continue;
    const Fact*& kept = strongest[fact.subject()];
    if (!kept || fact.bits > kept->bits) kept = &fact;
  }
  std::vector<Fact> sorted;
  sorted.reserve(strongest.size());
  for (const auto& [subject, fact] : strongest) sorted.push_back(*fact);
  return sorted;
}

const Fact* fact_about(const Node& argument, std::span<const Fact> facts) {
  return argument.op == Op::kArgument ? find(facts, argument.index, argument.value) : nullptr;
}

KnownBits stated_bits(const Kernel& kernel, const Node& argument, std::span<const Fact> facts) {
  const uint32_t size = kernel.function.parameters[argument.index].size;
  KnownBits stated = KnownBits::unknown(argument.width);
  if (const Fact* fact = fact_about(argument, facts)) {
    stated = KnownBits::congruent(argument.width, std::min<uint64_t>(fact->bits, 8 * uint64_t{size}), fact->value);
  }
  // Small fields are often read several to a word. Of their sizes, only the first byte is certain.
  for (uint32_t shift = 8; shift < argument.width; shift += 8) {
    const Fact* fact = find(facts, argument.index, argument.value + shift / 8);
    if (!fact) continue;
    const uint64_t byte = low_mask(std::min(fact->bits, 8)) << shift, value = fact->value << shift;
    stated = {(stated.zero & ~byte) | (~value & byte), (stated.one & ~byte) | (value & byte)};
  }
  // Only a whole argument of 8 bytes is known to have a high word.
  const Fact* whole = size == 8 && argument.value == 4 ? find(facts, argument.index, 0) : nullptr;
  if (whole && !whole->argument.offset && whole->exact())
    return KnownBits::constant(whole->value >> 32 & low_mask(argument.width));
  return stated;
}

}  // namespace plumb::check
