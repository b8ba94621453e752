#include "machine/program.hpp"

#include <array>

namespace plumb::sim {
namespace {

constexpr std::uint32_t kCacheLine = 64;

/// Calls `visit(register, whether it stands where results do)`.
template <class Visit>
void for_each_register(const Listing& listing, const Statement& statement, Visit visit) {
  if (statement.guard != 0) visit(statement.guard, false);
  const std::span<const Argument> arguments = listing.arguments_of(statement);
  for (std::size_t i = arguments.size(); i-- > 0;) {
    for (const Term& term : listing.terms_of(arguments[i])) {
      if (term.kind == Term::Kind::reg) visit(term.value, i == 0 && arguments[0].bracket != '[');
    }
  }
}

/// For each register that is written and then used within straight code, its last statement there; else UINT32_MAX.
std::vector<std::uint32_t> find_last_uses(const Listing& listing) {
  std::vector<bool> is_target(listing.statements.size() + 1);
  for (const Term& term : listing.terms) {
    if (term.kind == Term::Kind::label) is_target[term.value] = true;
  }
  constexpr std::uint32_t kUnseen = UINT32_MAX - 1;
  std::vector<std::uint32_t> last(listing.registers.size(), kUnseen);
  for (std::uint32_t pc = 0, start = 0; pc < listing.statements.size(); ++pc) {
    if (is_target[pc]) start = pc;
    const Statement& statement = listing.statements[pc];
    for_each_register(listing, statement, [&](std::uint64_t reg, bool is_result) {
      const bool is_local = last[reg] == kUnseen ? is_result && statement.guard == 0 : last[reg] >= start;
      last[reg] = is_local && last[reg] != UINT32_MAX ? pc : UINT32_MAX;
    });
  }
  return last;
}

bool is_register_move(const Listing& listing, const Statement& statement) {
  if (!statement.opcode.starts_with("mov.")) return false;
  const std::span<const Argument> arguments = listing.arguments_of(statement);
  return arguments.size() == 2 && arguments[0].terms == 1 && arguments[1].terms == 1 &&
         listing.terms_of(arguments[1])[0].kind == Term::Kind::reg;
}

}  // namespace

Program::Program(Listing parsed) : listing(std::move(parsed)), code(listing.statements.size()) {
  find_accumulators();
  place_registers();
  for (std::size_t pc = 0; pc < code.size(); ++pc) {
    const Statement& statement = listing.statements[pc];
    if (statement.guard != 0) code[pc].guard = offsets_[statement.guard];
    code[pc].guard_flip = statement.guard_negated ? kAllLanes : 0;
    if (accumulators == 0 || statement.opcode.starts_with("wgmma")) continue;
    for_each_register(listing, statement, [&](std::uint64_t reg, bool /*is_result*/) {
      code[pc].names_accumulator |= accumulator_of[reg] != kNoAccumulator;
    });
  }
}

Value Program::constant(std::uint64_t value, int bytes) {
  const auto intern = [&](auto& rows) {
    const auto [entry, is_new] = rows.try_emplace(value);
    if (is_new) entry->second.fill(value);
    return Value{.offset = reinterpret_cast<std::uintptr_t>(&entry->second), .bytes = static_cast<std::uint8_t>(bytes)};
  };
  return bytes == 8 ? intern(wide_constants_) : intern(narrow_constants_);
}

void Program::find_accumulators() {
  accumulator_of.assign(listing.registers.size(), kNoAccumulator);
  const auto add = [&](std::uint64_t reg) {
    if (accumulator_of[reg] == kNoAccumulator) accumulator_of[reg] = accumulators++;
  };
  std::vector<std::array<std::uint64_t, 2>> moves;
  for (const Statement& statement : listing.statements) {
    const std::span<const Argument> arguments = listing.arguments_of(statement);
    if (is_register_move(listing, statement)) {
      moves.push_back({listing.terms_of(arguments[0])[0].value, listing.terms_of(arguments[1])[0].value});
    }
    if (!statement.opcode.starts_with("wgmma.mma_async")) continue;
    for (const Argument& argument : arguments) {
      for (const Term& term : listing.terms_of(argument)) {
        if (argument.bracket == '{' && term.kind == Term::Kind::reg) add(term.value);
      }
    }
  }
  for (std::uint32_t before = 0; before != accumulators;) {
    before = accumulators;
    for (const auto [to, from] : moves) {
      if (accumulator_of[from] != kNoAccumulator) add(to);
      if (accumulator_of[to] != kNoAccumulator) add(from);
    }
  }
}

// PTX writes most registers once. Those that die within straight code share storage, so a warp's stay in the cache.
void Program::place_registers() {
  std::vector<std::uint32_t> last_use = find_last_uses(listing);
  offsets_.assign(listing.registers.size(), 0);
  register_bytes = kCacheLine;
  std::uint32_t next_predicate = sizeof(Lanes);
  const auto allocate = [&](std::uint32_t bytes) {
    if (bytes == 0 && next_predicate % kCacheLine != 0) return (next_predicate += sizeof(Lanes)) - 4;
    const std::uint32_t offset = register_bytes;
    register_bytes += bytes == 0 ? kCacheLine : bytes * kLanes;
    if (bytes == 0) next_predicate = offset + sizeof(Lanes);
    return offset;
  };
  offsets_[Listing::kSink] = allocate(listing.registers[Listing::kSink].bytes);
  last_use[Listing::kSink] = UINT32_MAX;
  for (const Preset& preset : listing.presets) {
    offsets_[preset.reg] = allocate(4);
    last_use[preset.reg] = UINT32_MAX;
  }

  std::array<std::vector<std::uint32_t>, 5> spare;  // By size.
  for (std::uint32_t pc = 0; pc < listing.statements.size(); ++pc) {
    for_each_register(listing, listing.statements[pc], [&](std::uint64_t reg, bool /*is_result*/) {
      if (offsets_[reg] != 0) return;
      if (accumulator_of[reg] != kNoAccumulator) last_use[reg] = UINT32_MAX;
      std::vector<std::uint32_t>& same_size = spare[listing.registers[reg].bytes / 4];
      if (last_use[reg] == UINT32_MAX || same_size.empty()) same_size.push_back(allocate(listing.registers[reg].bytes));
      offsets_[reg] = same_size.back();
      same_size.pop_back();
    });
    for_each_register(listing, listing.statements[pc], [&](std::uint64_t reg, bool /*is_result*/) {
      if (last_use[reg] != pc) return;
      spare[listing.registers[reg].bytes / 4].push_back(offsets_[reg]);
      last_use[reg] = UINT32_MAX;
    });
  }
}

}  // namespace plumb::sim
