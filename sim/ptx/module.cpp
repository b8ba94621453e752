#include "ptx/module.hpp"

#include <algorithm>
#include <charconv>

#include "base/fault.hpp"
#include "ptx/lexer.hpp"

namespace plumb::sim {
namespace {

void skip_parentheses(Lexer& lexer) {
  if (!lexer.take_if("(")) return;
  while (lexer.take() != ")") {
  }
}

/// Notes the declaration that `text` starts with, if it is one.
void index_line(Module& module, std::string_view text) {
  Lexer lexer(text);
  while (lexer.take_if(".visible") || lexer.take_if(".extern") || lexer.take_if(".weak")) {
  }
  const std::string_view directive = lexer.take();
  text.remove_prefix(directive.data() - text.data());
  if (directive == ".entry") {
    module.kernels.emplace(lexer.take(), text);
  } else if (directive == ".func") {
    skip_parentheses(lexer);
    const std::string_view name = lexer.take();
    skip_parentheses(lexer);
    lexer.take_if(".noreturn");
    if (lexer.peek() != ";") module.functions.emplace(name, text);
  } else if (directive == ".global" || directive == ".const" || directive == ".shared") {
    while (lexer.at_directive() || lexer.at_number()) lexer.take();
    module.variables.emplace(lexer.take(), text);
  } else if (directive == ".file") {
    const std::uint64_t number = lexer.take_number();
    const std::string_view quoted = lexer.take();
    module.files.emplace(number, quoted.substr(1, quoted.size() - 2));
  }
}

}  // namespace

bool Target::runs_on(int gpu) const {
  if (suffix == 'a') return gpu == capability;
  return gpu >= capability && (suffix != 'f' || gpu / 10 == capability / 10);
}

Target target_of(std::string_view ptx) {
  constexpr std::string_view kDirective = ".target sm_";
  const std::size_t at = ptx.find(kDirective);
  if (at == std::string_view::npos) fail(Fault::illegal, "the PTX names no target");
  Target target;
  const char* end = std::from_chars(ptx.begin() + at + kDirective.size(), ptx.end(), target.capability).ptr;
  if (end != ptx.end() && (*end == 'a' || *end == 'f')) target.suffix = *end;
  return target;
}

Module::Module(std::string_view ptx) : text(ptx), target(target_of(ptx)) {
  for (std::size_t at = 0; (at = ptx.find_first_not_of(" \t\n", at)) != std::string_view::npos;) {
    const std::string_view rest = ptx.substr(at);
    if (rest[0] == '.' && !rest.starts_with(".loc") && !rest.starts_with(".reg")) index_line(*this, rest);
    at = std::min(ptx.find('\n', at), ptx.size());
  }
}

}  // namespace plumb::sim
