// The structure of a PTX file: directives, declarations, scopes, labels and calls.
#include "read/ptx.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include "read/dwarf.hpp"
#include "read/ptx_lower.hpp"
#include "read/words.hpp"

namespace plumb::check {
namespace {

// Paths are C strings, with octal escapes for whatever is not ASCII.
std::string unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\\' || i + 1 == text.size()) {
      plain += text[i];
    } else if (i + 3 < text.size() && text.substr(i + 1, 3).find_first_not_of("01234567") == std::string_view::npos) {
      plain += static_cast<char>((text[i + 1] - '0') * 64 + (text[i + 2] - '0') * 8 + (text[i + 3] - '0'));
      i += 3;
    } else {
      plain += text[++i];
    }
  }
  return plain;
}

bool starts_declaration(std::string_view directive) {
  const std::string_view word = directive.substr(1, directive.find('.', 1) - 1);
  return word == "reg" || ptx_space(word);
}

uint16_t to_number(std::string_view digits) {
  uint16_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

// Whether the word is the start of a directive that can begin a kernel or a variable.
bool is_cut_short(std::string_view word) {
  for (std::string_view whole = ".visible .extern .weak .common .entry .func .global .shared .const"; !whole.empty();) {
    if (take_until(whole, ' ').starts_with(word)) return true;
  }
  return false;
}

class PtxReader {
 public:
  PtxReader(std::string_view text, const Deadline& deadline) : lexer_(text), deadline_(deadline), names_(text.size()) {}

  Module read() {
    while (lexer_.peek().kind != Token::kEnd) top_level();
    if (module_.arch.empty()) lexer_.fail("there is no .target directive; is the file truncated?");
    link_calls();
    auto names = read_field_names(debug_info_, debug_abbreviations_);
    for (Function& function : module_.functions) {
      if (function.kernel && !names.empty()) function.field_names = std::move(names[function.name]);
    }
    return std::move(module_);
  }

 private:
  // A use of a label, patched when the scope that defines the label closes.
  struct Reference {
    std::string_view label;
    uint32_t table = kNone;  // the jump table, or kNone for a jump
    uint32_t index = 0;
  };

  struct Scope {
    size_t names = 0;
    size_t references = 0;
    std::unordered_map<std::string_view, uint32_t> labels;
  };

  // Whatever might hold a kernel is read or refused.
  void top_level() {
    if (lexer_.take_if(';')) return;
    const Token token = lexer_.peek();
    if (!token.is_directive()) lexer_.fail("'" + std::string(token.text.substr(0, 40)) + "' is outside any function");
    if (starts_declaration(token.text)) return declaration(false);
    if (token.text == ".nv_intermediate_source_section") return lexer_.skip_embedded_source();
    lexer_.take();
    if (token.text == ".target") {
      module_.arch = lexer_.take().text;
      while (lexer_.take_if(',')) lexer_.take();
    } else if (token.text == ".version") {
      std::string_view number = lexer_.take().text;
      module_.ptx_version = 10 * to_number(take_until(number, '.'));
      module_.ptx_version += to_number(number);
    } else if (token.text == ".file") {
      file();
    } else if (token.text == ".section") {
      section();
    } else if (token.text == ".entry" || token.text == ".func") {
      function(token.text == ".entry");
    } else if (is_one_of(token.text, ".visible .extern .weak .common")) {
      const Token next = lexer_.peek();
      if (!next.is_directive() ||
          !(starts_declaration(next.text) || is_one_of(next.text, ".entry .func .tex .texref .samplerref .surfref")))
        lexer_.fail("a declaration breaks off; is the file truncated?");
    } else if (is_cut_short(token.text)) {
      lexer_.fail("a declaration breaks off; is the file truncated?");
    } else {
      lexer_.skip_line(token.line);
    }
  }

  void section() {
    const std::string_view name = lexer_.peek().text;
    while (!lexer_.peek().is('{')) lexer_.take();
    if (name != ".debug_info" && name != ".debug_abbrev") return lexer_.skip_braces();
    lexer_.take_data(name == ".debug_info" ? debug_info_ : debug_abbreviations_);
  }

  uint32_t file_index(uint64_t number) {
    const auto [entry, added] = file_indices_.try_emplace(number, module_.files.size());
    if (added) module_.files.emplace_back();
    return entry->second;
  }

  void file() {
    const uint32_t line = lexer_.peek().line, index = file_index(lexer_.take_number());
    std::string path;
    while (lexer_.peek().kind == Token::kString) {  // A folder may come first.
      const std::string part = unescape(lexer_.take().text);
      if (part.starts_with('/')) path.clear();
      if (!path.empty()) path += '/';
      path += part;
    }
    module_.files[index] = path;
    lexer_.skip_line(line);
  }

  // `inlined_at` names the latest .loc of that file, line and column.
  void location() {
    const auto position = [&](Place& place) {
      place.file = file_index(lexer_.take_number());
      place.line = lexer_.take_number();
      return uint64_t{place.file} << 48 ^ uint64_t { place.line } << 16 ^ lexer_.take_number();
    };
    Place place;
    const uint64_t key = position(place);
    while (lexer_.take_if(',')) {
      if (lexer_.take().text != "inlined_at") {
        lexer_.take();
        if (lexer_.take_if('+')) lexer_.take();
        continue;
      }
      Place caller;
      const auto [entry, added] = latest_place_.try_emplace(position(caller), module_.places.size());
      if (added) module_.places.push_back(caller);
      place.inlined_at = entry->second;
    }
    if (place.line == 0 && place_ != kNone) return;  // Code of no line stays with the line before.
    place_ = latest_place_[key] = module_.places.size();
    module_.places.push_back(place);
  }

  struct Attributes {
    bool is_register = false;
    Symbol symbol;
    int width = 0;
    uint64_t vector = 1;
  };

  Attributes attributes() {
    Attributes result;
    uint64_t alignment = 0;
    bool of_pointee = false;
    while (lexer_.peek().is_directive()) {
      for (std::string_view words = lexer_.take().text.substr(1); !words.empty();) {
        const std::string_view word = take_until(words, '.');
        of_pointee = of_pointee || word == "ptr";
        if (word == "align") {
          const uint64_t bytes = lexer_.take_number();
          if (!of_pointee) alignment = bytes;
        }
        if (word == "attribute") {
          while (!lexer_.take().is(')')) {
          }
        }
        if (word == "reg") result.is_register = true;
        if (is_one_of(word, "v2 v4 v8")) result.vector = word[1] - '0';
        if (const auto space = ptx_space(word); space && !of_pointee) result.symbol.space = *space;
        if (const int width = ptx_type(word).width) result.width = width;
      }
    }
    result.symbol.size = std::max(result.width / 8, 1) * result.vector;
    result.symbol.alignment = std::bit_floor(std::min<uint64_t>(alignment ? alignment : result.symbol.size, 1U << 24));
    return result;
  }

  // Returns the new symbol, or null for registers.
  Symbol* declarator(const Attributes& declared) {
    const std::string_view name = lexer_.take().text;
    uint64_t count = 0;
    if (lexer_.take_if('<')) {
      count = lexer_.take_number();
      lexer_.take_if('>');
    }
    if (declared.is_register) {
      names_.declare_registers(name, declared.width ? std::min(declared.width, 64) : 64, count);
      return nullptr;
    }
    names_.declare_symbol(name, module_.symbols.size());
    Symbol& symbol = module_.symbols.emplace_back(declared.symbol);
    symbol.name = name;
    while (lexer_.take_if('[')) {
      symbol.size *= lexer_.take_number();
      lexer_.take_if(']');
    }
    symbol.dynamic = symbol.space == Space::kShared && symbol.size == 0;
    if (symbol.dynamic) module_.dynamic_shared_alignment = std::max(module_.dynamic_shared_alignment, symbol.alignment);
    return &symbol;
  }

  void declaration(bool in_function) {
    const Attributes declared = attributes();
    if (in_function || !declared.is_register) {
      do {
        Symbol* symbol = declarator(declared);
        if (symbol && symbol->space == Space::kParameter) symbol->space = Space::kLocal;
      } while (lexer_.take_if(','));
    }
    lexer_.skip_statement();
  }

  void parameters(Function& function) {
    if (!lexer_.take_if('(')) return;
    while (!lexer_.take_if(')')) {
      const Attributes declared = attributes();
      if (declared.is_register) register_parameters_.push_back(lexer_.peek().text);
      Symbol* symbol = declarator(declared);
      if (symbol) {
        symbol->position = function.parameters.size();
        symbol->formal = !function.kernel;
        if (symbol->formal) symbol->space = Space::kLocal;
      }
      function.parameters.push_back({.size = symbol ? static_cast<uint32_t>(symbol->size) : 0});
      lexer_.take_if(',');
    }
  }

  void launch_bounds(Function& function, bool exact) {
    std::array<uint32_t, 3> size{1, 1, 1};
    for (uint32_t& extent : size) {
      extent = std::clamp<uint64_t>(lexer_.take_number(), 1, 1024);
      if (!lexer_.take_if(',')) break;
    }
    function.block.max_threads = std::min(size[0] * size[1] * size[2], 1024U);
    function.block.bounded = true;
    if (exact) function.block.size = size;
  }

  void function(bool kernel) {
    const size_t outer = names_.mark();
    Function function{.kernel = kernel};
    register_parameters_.clear();
    parameters(function);
    function.name = lexer_.take().text;
    parameters(function);
    while (!lexer_.peek().is('{') && !lexer_.peek().is(';')) {
      const std::string_view word = lexer_.take().text;
      if (word == ".maxntid" || word == ".reqntid") launch_bounds(function, word == ".reqntid");
      if (word == ".pragma") lexer_.skip_statement();
    }
    if (!lexer_.take_if(';')) {
      body(function);
      module_.functions.push_back(std::move(function));
    }
    names_.drop_to(outer);
  }

  void body(Function& function) {
    Emitter emitter(function);
    std::vector<Scope> scopes;
    place_ = kNone;
    latest_place_.clear();
    tables_.clear();
    for (const std::string_view name : register_parameters_) {
      if (const Operand reg = names_.find(name, emitter); reg.kind == Operand::kRegister) emitter.clobber(reg.index);
    }
    do {
      const Token token = lexer_.peek();
      if (lexer_.take_if('{')) {
        if (scopes.size() == kMaxBraceDepth) {
          lexer_.fail("braces nest deeper than the limit of " + std::to_string(kMaxBraceDepth));
        }
        scopes.push_back({names_.mark(), references_.size()});
      } else if (lexer_.take_if('}')) {
        close(scopes.back(), function);
        scopes.pop_back();
      } else if (token.is_directive()) {
        directive();
      } else if (!lexer_.take_if(';')) {
        statement(emitter, scopes.back());
      }
    } while (!scopes.empty());
    if (!references_.empty()) lexer_.fail("the label " + std::string(references_[0].label) + " is not defined");
    emitter.finish();
  }

  void close(const Scope& scope, Function& function) {
    names_.drop_to(scope.names);
    size_t kept = scope.references;
    for (size_t i = kept; i < references_.size(); ++i) {
      const Reference use = references_[i];
      if (const auto label = scope.labels.find(use.label); label == scope.labels.end()) {
        references_[kept++] = use;
      } else {
        (use.table == kNone ? function.code[use.index].extra : function.jump_tables[use.table][use.index]) =
            label->second;
      }
    }
    references_.resize(kept);
  }

  void directive() {
    if (lexer_.peek().text != ".loc" && starts_declaration(lexer_.peek().text)) return declaration(true);
    const Token token = lexer_.take();
    if (token.text == ".loc") return location();
    if (token.text == ".file") return file();
    if (is_one_of(token.text, ".callprototype .calltargets .pragma")) return lexer_.skip_statement();
    lexer_.skip_line(token.line);
  }

  uint32_t jump_table(std::string_view name, Function& function) {
    const auto [entry, added] = tables_.try_emplace(name, function.jump_tables.size());
    if (added) function.jump_tables.emplace_back();
    return entry->second;
  }

  void label(std::string_view name, Emitter& emitter, Scope& scope) {
    scope.labels[name] = emitter.position();
    if (lexer_.peek().text != ".branchtargets") return;
    lexer_.take();
    lexer_.take_operands(operands_);
    const uint32_t table = jump_table(name, emitter.function());
    auto& targets = emitter.function().jump_tables[table];
    for (const Atom& atom : operands_.atoms) {
      references_.push_back({atom.name, table, static_cast<uint32_t>(targets.size())});
      targets.push_back(0);
    }
  }

  void note_if_unknown(PtxOpcode& opcode, std::string_view mnemonic) {
    const bool addresses = std::ranges::count(operands_.list, '[', &PtxOperand::bracket) > 0;
    if (opcode.family != PtxOpcode::kUnknown && (opcode.known_form || !addresses)) return;
    module_.unknown_opcodes.emplace_back(opcode.family == PtxOpcode::kUnknown ? opcode.name : mnemonic);
    opcode.unknown = std::min<size_t>(module_.unknown_opcodes.size(), UINT16_MAX);
  }

  void statement(Emitter& emitter, Scope& scope) {
    if (++statements_ % 4096 == 0) deadline_.check();
    emitter.begin(place_, lexer_.peek().line);
    if (lexer_.take_if('@')) {
      const bool negated = lexer_.take_if('!');
      Operand guard = names_.find(lexer_.take().text, emitter);
      if (negated || !guard) guard = emitter.invert(1, guard);
      emitter.set_guard(guard);
    }
    const std::string_view word = lexer_.take().text;
    if (lexer_.take_if(':')) return label(word, emitter, scope);
    lexer_.take_operands(operands_);

    const auto [entry, added] = opcodes_.try_emplace(word, word);
    PtxOpcode& opcode = entry->second;
    if (added) note_if_unknown(opcode, word);
    const std::string_view last = operands_.atoms.empty() ? "" : operands_.atoms.back().name;
    switch (opcode.family) {
      case PtxOpcode::kBranch:
        references_.push_back({last, kNone, emitter.position()});
        return emitter.control(Op::kJump);
      case PtxOpcode::kIndexedBranch:
        return emitter.emit(Op::kSwitch, 32, kNone,
                            last.empty() ? Operand{} : names_.find(operands_.atoms[0].name, emitter), {}, {},
                            jump_table(last, emitter.function()));
      case PtxOpcode::kCall:
        return call(emitter);
      case PtxOpcode::kReturn:
        return emitter.control(Op::kReturn);
      case PtxOpcode::kExit:
        return emitter.control(Op::kExit, opcode.name == "trap" ? kTrap : 0);
      default:
        PtxLowering(module_, names_, emitter, opcode, operands_).lower();
    }
  }

  void call(Emitter& emitter) {
    Call call;
    for (const PtxOperand& operand : operands_.list) {
      for (uint32_t i = 0; i < operand.count; ++i) {
        const std::string_view name = operands_.atoms[operand.first + i].name;
        if (operand.bracket != '(') {
          if (call.name.empty()) call.name = name;
          continue;
        }
        const Operand actual = names_.find(name, emitter);
        call.actuals.push_back(actual.kind == Operand::kSymbol ? actual.index : kNone);
        if (actual.kind == Operand::kRegister && call.name.empty()) emitter.clobber(actual.index);
      }
    }
    emitter.control(Op::kCall, emitter.function().calls.size());
    emitter.function().calls.push_back(std::move(call));
  }

  void link_calls() {
    std::unordered_map<std::string_view, uint32_t> by_name;
    for (uint32_t i = 0; i < module_.functions.size(); ++i) by_name[module_.functions[i].name] = i;
    for (Function& function : module_.functions) {
      for (Call& call : function.calls) {
        if (const auto callee = by_name.find(call.name); callee != by_name.end()) call.function = callee->second;
      }
    }
  }

  PtxLexer lexer_;
  const Deadline& deadline_;
  Module module_;
  PtxNames names_;
  PtxOperands operands_;
  std::unordered_map<std::string_view, PtxOpcode> opcodes_;
  std::unordered_map<std::string_view, uint32_t> tables_;
  std::unordered_map<uint64_t, uint32_t> file_indices_, latest_place_;
  std::vector<Reference> references_;
  std::vector<std::string_view> register_parameters_;  // Values are not followed through these.
  std::string debug_info_, debug_abbreviations_;
  uint32_t place_ = kNone;
  uint64_t statements_ = 0;
};

}  // namespace

bool looks_like_ptx(std::string_view text) {
  try {
    return PtxLexer(text).peek().text == ".version";
  } catch (const BadInput&) {
    return false;
  }
}

Module read_ptx(std::string_view text, const Deadline& deadline) { return PtxReader(text, deadline).read(); }

}  // namespace plumb::check
