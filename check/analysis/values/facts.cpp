#include "analysis/values/facts.hpp"

#include <charconv>

namespace plumb::check {
namespace {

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

bool at_end(std::string_view text) { return take(text, "") && text.empty(); }

}  // namespace

bool Fact::fits(const Function& kernel) const {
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
  const char* forms = "write arg2=129, arg0%16=0, or arg0[8]%64=32 for the field at byte 8";
  if (!take_argument(text, fact.argument)) refuse(forms);
  const bool congruence = take(text, "%");
  uint64_t modulus = 0;
  if ((congruence && !take_number(text, modulus)) || !(take(text, "==") || take(text, "="))) refuse(forms);
  const bool negative = !congruence && take(text, "-");
  if (!take_number(text, fact.value) || !at_end(text)) refuse(forms);
  if (negative) fact.value = -fact.value;
  if (congruence) {
    if (fact.value >= modulus) refuse("the remainder must be less than the modulus");
    fact.bits = std::countr_zero(modulus);  // Only the power of two in a modulus bears on alignment.
  }
  return fact;
}

const Fact* fact_about(const Node& argument, std::span<const Fact> facts) {
  const Fact* strongest = nullptr;
  for (const Fact& fact : facts) {
    const bool same = argument.op == Op::kArgument && fact.argument.position == argument.index &&
                      fact.argument.offset.value_or(0) == argument.value;
    if (same && (!strongest || fact.bits > strongest->bits)) strongest = &fact;
  }
  return strongest;
}

KnownBits stated_bits(const Kernel& kernel, const Node& argument, std::span<const Fact> facts) {
  const uint32_t size = kernel.function.parameters[argument.index].size;
  KnownBits stated = KnownBits::unknown(argument.width);
  if (const Fact* fact = fact_about(argument, facts)) {
    stated = KnownBits::congruent(argument.width, std::min<uint64_t>(fact->bits, 8 * uint64_t{size}), fact->value);
  }
  // Small fields are often read several to a word. Of their sizes, only the first byte is certain.
  for (const Fact& fact : facts) {
    const uint64_t shift = 8 * (fact.argument.offset.value_or(0) - argument.value);
    if (fact.argument.position != argument.index || shift == 0 || shift >= argument.width) continue;
    const uint64_t byte = low_mask(std::min(fact.bits, 8)) << shift, value = fact.value << shift;
    stated = {(stated.zero & ~byte) | (~value & byte), (stated.one & ~byte) | (value & byte)};
  }
  // Only a whole argument of 8 bytes is known to have a high word.
  for (const Fact& fact : facts) {
    if (fact.argument.position == argument.index && !fact.argument.offset && fact.exact() && size == 8 &&
        argument.value == 4) {
      return KnownBits::constant(fact.value >> 32 & low_mask(argument.width));
    }
  }
  return stated;
}

}  // namespace plumb::check
