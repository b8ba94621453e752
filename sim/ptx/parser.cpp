#include "ptx/parser.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/fault.hpp"
#include "ptx/variable.hpp"

namespace plumb::sim {
namespace {

using Kind = Term::Kind;

/// The names between a pair of braces.
struct Scope {
  /// `%r<9>` declares %r0 to %r8.
  struct Family {
    std::string_view stem;
    std::uint32_t first, count;
  };
  struct Jump {
    std::string_view label;
    std::uint32_t term;
  };

  [[nodiscard]] std::optional<Term> find(std::string_view name) const {
    for (const Family& family : families) {
      if (!name.starts_with(family.stem)) continue;
      std::uint32_t index = 0;
      const auto [end, error] = std::from_chars(name.begin() + family.stem.size(), name.end(), index);
      if (error == std::errc{} && end == name.end() && index < family.count) {
        return Term{.kind = Kind::reg, .value = family.first + index};
      }
    }
    const auto symbol = std::ranges::find(symbols, name, &std::pair<std::string_view, Term>::first);
    return symbol != symbols.end() ? std::optional(symbol->second) : std::nullopt;
  }

  std::vector<Family> families;
  std::vector<std::pair<std::string_view, Term>> symbols;
  std::unordered_map<std::string_view, std::uint32_t> labels;
  std::vector<Jump> jumps;  // Still without their targets.
};

/// What the functions of one kernel share.
struct Linker {
  Module& module;
  const PlaceVariable& place;
  Listing listing;
  std::unordered_map<std::string_view, Term> shared_names;  // Special registers, and the module's shared variables.
  std::unordered_map<std::uint64_t, std::uint32_t> latest_locations;
  std::uint32_t shared_end = 0, dynamic_align = 16;

  Term add_register(std::uint32_t bytes) {
    listing.registers.push_back({static_cast<std::uint8_t>(bytes)});
    return {.kind = Kind::reg, .value = listing.registers.size() - 1};
  }

  Term add_preset(Preset preset) {
    const Term term = add_register(4);
    preset.reg = term.value;
    listing.presets.push_back(preset);
    return term;
  }

  Term add_variable(const Variable& variable) {
    if (variable.space == ".local" || variable.space == ".param") {
      return {.kind = Kind::local, .value = variable.place_at(listing.local_bytes)};
    }
    if (variable.space != ".shared") {
      const auto [placed, is_new] = module.placed.emplace(variable.name, 0);
      if (is_new) placed->second = place(variable.contents);
      return {.value = placed->second};
    }
    if (variable.bytes > 0) return add_preset({.shared_offset = variable.place_at(shared_end)});
    dynamic_align = std::max(dynamic_align, variable.align);
    return add_preset({.dynamic = true});
  }

  /// A name that no scope of the function has.
  std::optional<Term> find(std::string_view name) {
    if (name == "_") return Term{.kind = Kind::reg, .value = Listing::kSink};
    if (name == "WARP_SZ") return Term{.value = 32};
    if (const auto known = shared_names.find(name); known != shared_names.end()) return known->second;
    if (name.starts_with("%clock") || name.starts_with("%globaltimer")) return add_name(name);
    if (name.starts_with('%')) return shared_names[name] = add_preset({.special = name});
    const auto declaration = module.variables.find(name);
    if (declaration == module.variables.end()) return std::nullopt;
    Lexer lexer(declaration->second);
    return shared_names[name] = add_variable(take_variable(lexer));
  }

  Term add_name(std::string_view name) {
    listing.names.push_back(name);
    return {.kind = Kind::name, .value = listing.names.size() - 1};
  }
};

class FunctionParser {
 public:
  FunctionParser(Linker& linker, std::string_view text, int depth)
      : linker_(linker), listing_(linker.listing), lexer_(text), depth_(depth) {}

  void parse_kernel() {
    lexer_.expect(".entry");
    listing_.name = lexer_.take();
    for_each_parameter([&](const Variable& parameter) {
      listing_.parameters.push_back({parameter.place_at(listing_.parameter_bytes), parameter.bytes});
      return Term{.value = listing_.parameters.back().offset};
    });
    while (lexer_.peek() != "{") parse_launch_directive();
    const std::string_view end = parse_body();
    listing_.statements.push_back({.opcode = end});
  }

  /// `actuals` are the call's results and then its arguments.
  void parse_inlined(std::span<const Term> actuals) {
    const auto next_actual = [&](const Variable& formal) {
      if (formal.space != ".param" || actuals.empty()) fail(Fault::not_simulated, "the parameter ", formal.name);
      const Term actual = actuals.front();
      actuals = actuals.subspan(1);
      return actual;
    };
    lexer_.expect(".func");
    for_each_parameter(next_actual);
    lexer_.take();
    for_each_parameter(next_actual);
    lexer_.take_if(".noreturn");
    parse_body();
  }

 private:
  static constexpr std::string_view kReturnLabel = "(return)";
  static constexpr int kDeepestCall = 32;

  template <class Bind>
  void for_each_parameter(Bind bind) {
    if (!lexer_.take_if("(")) return;
    for (; !lexer_.take_if(")"); lexer_.take_if(",")) {
      const Variable parameter = take_variable(lexer_);
      scopes_.front().symbols.emplace_back(parameter.name, bind(parameter));
    }
  }

  void parse_launch_directive() {
    const std::string_view directive = lexer_.take();
    std::array<std::uint32_t, 3> numbers{1, 1, 1};
    for (std::size_t i = 0; i < 3 && lexer_.at_number(); ++i, lexer_.take_if(",")) numbers[i] = lexer_.take_number();
    if (directive == ".maxntid" || directive == ".reqntid")
      listing_.most_threads = numbers[0] * numbers[1] * numbers[2];
    if (directive == ".reqnctapercluster") listing_.required_cluster = numbers;
  }

  /// Returns the closing brace.
  std::string_view parse_body() {
    std::string_view token;
    do {
      token = lexer_.peek();
      if (lexer_.take_if("{")) {
        scopes_.emplace_back();
      } else if (lexer_.take_if("}")) {
        if (scopes_.size() == 2) scopes_.back().labels[kReturnLabel] = listing_.statements.size();
        close_scope();
      } else if (lexer_.at_directive()) {
        parse_directive();
      } else if (!lexer_.take_if(";")) {
        parse_statement();
      }
    } while (scopes_.size() > 1);
    if (!scopes_[0].jumps.empty()) fail(Fault::not_simulated, "the name ", scopes_[0].jumps[0].label);
    return token;
  }

  void close_scope() {
    const Scope& scope = scopes_.back();
    for (const Scope::Jump& jump : scope.jumps) {
      if (const auto label = scope.labels.find(jump.label); label != scope.labels.end()) {
        listing_.terms[jump.term].value = label->second;
      } else {
        scopes_.end()[-2].jumps.push_back(jump);
      }
    }
    scopes_.pop_back();
  }

  void parse_directive() {
    const std::string_view directive = lexer_.peek();
    if (directive == ".loc") return parse_location();
    if (directive.starts_with(".reg")) return parse_registers();
    if (directive == ".local" || directive == ".shared" || directive == ".param") {
      const Variable variable = take_variable(lexer_);
      scopes_.back().symbols.emplace_back(variable.name, linker_.add_variable(variable));
      return;
    }
    if (directive != ".pragma") fail(Fault::not_simulated, "the directive ", directive);
    while (lexer_.take() != ";") {
    }
  }

  void parse_location() {
    const auto take_place = [&](Location& location) {
      location.file = lexer_.take_number();
      location.line = lexer_.take_number();
      return std::uint64_t{location.file} << 48 ^ std::uint64_t{location.line} << 16 ^ lexer_.take_number();
    };
    lexer_.take();
    Location location;
    const std::uint64_t key = take_place(location);
    if (lexer_.take_if(",")) {
      while (lexer_.take() != "inlined_at") {
      }
      Location caller;
      location.caller = linker_.latest_locations[take_place(caller)];
    }
    location_ = linker_.latest_locations[key] = listing_.locations.size();
    listing_.locations.push_back(location);
  }

  void parse_registers() {
    std::string_view type = lexer_.take();
    if (type == ".reg") type = lexer_.take();
    if (lexer_.at_directive()) fail(Fault::not_simulated, "a register of type ", type, lexer_.peek());
    const std::uint32_t bytes = type.ends_with(".pred") ? 0 : std::max(bytes_of_type(type), 4U);
    do {
      const std::string_view name = lexer_.take();
      if (lexer_.take_if("<")) {
        const auto count = static_cast<std::uint32_t>(lexer_.take_number());
        scopes_.back().families.push_back({name, static_cast<std::uint32_t>(listing_.registers.size()), count});
        for (std::uint32_t i = 0; i < count; ++i) linker_.add_register(bytes);
        lexer_.expect(">");
      } else {
        scopes_.back().symbols.emplace_back(name, linker_.add_register(bytes));
      }
    } while (lexer_.take_if(","));
  }

  void parse_label(std::string_view label) {
    if (!lexer_.take_if(".branchtargets")) {
      scopes_.back().labels[label] = listing_.statements.size();
      return;
    }
    std::vector<std::string_view>& targets = jump_tables_[label];
    for (; !lexer_.take_if(";"); lexer_.take_if(",")) targets.push_back(lexer_.take());
  }

  void parse_statement() {
    Statement statement{.first_argument = static_cast<std::uint32_t>(listing_.arguments.size()), .location = location_};
    if (lexer_.take_if("@")) {
      statement.guard_negated = lexer_.take_if("!");
      const std::optional<Term> guard = find(lexer_.take());
      if (!guard || guard->kind != Kind::reg) fail(Fault::illegal, "the guard of ", lexer_.peek(), " is no register");
      statement.guard = guard->value;
    }
    statement.opcode = lexer_.take();
    if (lexer_.take_if(":")) return parse_label(statement.opcode);
    while (lexer_.at_directive()) statement.opcode = {statement.opcode.begin(), lexer_.take().end()};

    const bool is_call = statement.opcode.starts_with("call");
    for (; !lexer_.take_if(";"); lexer_.take_if(",")) parse_argument(is_call);
    if (statement.opcode.starts_with("ret")) {
      listing_.arguments.push_back({.first_term = static_cast<std::uint32_t>(listing_.terms.size()), .terms = 1});
      add_jump(kReturnLabel);
    }
    statement.arguments = listing_.arguments.size() - statement.first_argument;
    if (!is_call || !inline_call(statement)) listing_.statements.push_back(statement);
  }

  void parse_argument(bool of_call) {
    Argument argument{.first_term = static_cast<std::uint32_t>(listing_.terms.size())};
    bool negated = false;
    for (int depth = 0; depth > 0 || (lexer_.peek() != "," && lexer_.peek() != ";");) {
      if (lexer_.at_number() || lexer_.peek() == "-") {
        listing_.terms.push_back({.value = lexer_.take_number()});
        continue;
      }
      const std::string_view token = lexer_.take();
      if (token == "[" || token == "{" || token == "(") {
        if (depth++ == 0) argument.bracket = token[0];
      } else if (token == "]" || token == "}" || token == ")") {
        --depth;
      } else if (token == "+") {
        argument.offset += static_cast<std::int64_t>(lexer_.take_number());
      } else if (token != "," && token != "|" && token != "!") {
        add_term(token, negated, of_call);
      }
      negated = token == "!";
    }
    argument.terms = listing_.terms.size() - argument.first_term;
    listing_.arguments.push_back(argument);
  }

  void add_term(std::string_view name, bool negated, bool of_call) {
    if (std::optional<Term> term = find(name)) {
      term->negated = negated;
      listing_.terms.push_back(*term);
    } else if (of_call) {
      listing_.terms.push_back(linker_.add_name(name));
    } else if (const auto table = jump_tables_.find(name); table != jump_tables_.end()) {
      for (const std::string_view target : table->second) add_jump(target);
    } else {
      add_jump(name);
    }
  }

  void add_jump(std::string_view label) {
    scopes_.back().jumps.push_back({label, static_cast<std::uint32_t>(listing_.terms.size())});
    listing_.terms.push_back({.kind = Kind::label});
  }

  std::optional<Term> find(std::string_view name) {
    for (std::size_t depth = scopes_.size(); depth-- > 0;) {
      if (const std::optional<Term> term = scopes_[depth].find(name)) return term;
    }
    return linker_.find(name);
  }

  /// False if the module does not have the callee's body.
  bool inline_call(const Statement& call) {
    std::string_view callee;
    std::vector<Term> actuals;
    for (const Argument& argument : listing_.arguments_of(call)) {
      for (const Term& term : listing_.terms_of(argument)) {
        if (term.kind == Kind::name) callee = listing_.names[term.value];
        if (argument.bracket == '(') actuals.push_back(term);
      }
    }
    const auto body = linker_.module.functions.find(callee);
    if (body == linker_.module.functions.end()) return false;
    if (call.guard != 0 || depth_ == kDeepestCall)
      fail(Fault::not_simulated, "a guarded or recursive call of ", callee);
    FunctionParser(linker_, body->second, depth_ + 1).parse_inlined(actuals);
    return true;
  }

  Linker& linker_;
  Listing& listing_;
  Lexer lexer_;
  int depth_;
  std::vector<Scope> scopes_{1};  // The first holds the parameters.
  std::unordered_map<std::string_view, std::vector<std::string_view>> jump_tables_;
  std::uint32_t location_ = 0;
};

}  // namespace

Listing parse_kernel(Module& module, std::string_view name, std::uint32_t first_shared, const PlaceVariable& place) {
  Linker linker{.module = module, .place = place, .shared_end = first_shared};
  FunctionParser(linker, module.kernels.at(name), 0).parse_kernel();
  Listing& listing = linker.listing;
  listing.module = &module;
  listing.first_shared = first_shared;
  listing.dynamic_shared = Variable{.align = linker.dynamic_align}.place_at(linker.shared_end);
  listing.local_bytes = Variable{.align = 16}.place_at(listing.local_bytes);
  return std::move(listing);
}

}  // namespace plumb::sim
