// One kernel as a flat list of statements: its calls are inlined, and every name is resolved.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace plumb::sim {

struct Module;

struct Term {
  enum class Kind : std::uint8_t {
    reg,      ///< `value` indexes Listing::registers.
    literal,  ///< Also the address of a kernel's parameter, or of a variable in global memory.
    local,    ///< An address in local memory, where the parameters of calls are too.
    label,    ///< `value` indexes Listing::statements.
    name,     ///< `value` indexes Listing::names: a clock, or a function that has no body.
  };
  Kind kind = Kind::literal;
  bool negated = false;
  std::uint64_t value = 0;
};

/// What stands between two commas: a term, `a|b`, or a list in brackets of any shape.
struct Argument {
  std::uint32_t first_term = 0, terms = 0;
  std::int64_t offset = 0;
  char bracket = 0;
};

struct Statement {
  std::string_view opcode;  ///< With its modifiers.
  std::uint32_t first_argument = 0, arguments = 0;
  std::uint32_t location = 0;
  std::uint32_t guard = 0;  ///< A register, or 0.
  bool guard_negated = false;
};

struct Register {
  std::uint8_t bytes = 0;  ///< 4, 8 or 16; or 0 for a predicate.
};

/// A register that has its value from the start.
struct Preset {
  std::uint32_t reg = 0;
  std::string_view special;  ///< Such as %tid.x. If it is empty, the value is an address in the block's shared memory.
  std::uint32_t shared_offset = 0;
  bool dynamic = false;  ///< The offset counts from Listing::dynamic_shared.
};

struct Location {
  std::uint32_t file = 0, line = 0;
  std::uint32_t caller = 0;  ///< Where this line was inlined, or 0.
};

struct Listing {
  static constexpr std::uint32_t kSink = 0;  ///< The register `_`.

  struct Parameter {
    std::uint32_t offset, bytes;
  };

  [[nodiscard]] std::span<const Argument> arguments_of(const Statement& statement) const {
    return {arguments.data() + statement.first_argument, statement.arguments};
  }
  [[nodiscard]] std::span<const Term> terms_of(const Argument& argument) const {
    return {terms.data() + argument.first_term, argument.terms};
  }

  /// The source lines of a statement, innermost first; or its line of PTX, if there are none.
  [[nodiscard]] std::vector<std::string> lines_of(const Statement& statement) const;

  const Module* module = nullptr;
  std::string_view name;
  std::vector<Statement> statements;
  std::vector<Argument> arguments;
  std::vector<Term> terms;
  std::vector<std::string_view> names;
  std::vector<Register> registers{{16}};
  std::vector<Preset> presets;
  std::vector<Location> locations{{}};

  std::vector<Parameter> parameters;
  std::uint32_t parameter_bytes = 0, local_bytes = 0;
  std::uint32_t first_shared = 0, dynamic_shared = 0;  ///< Static variables lie between these addresses.
  std::uint32_t most_threads = 1024;
  std::array<std::uint32_t, 3> required_cluster{};
};

}  // namespace plumb::sim
