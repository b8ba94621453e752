#include "ptx/variable.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/fault.hpp"

namespace plumb::sim {

std::uint32_t Variable::place_at(std::uint32_t& end) const {
  const std::uint32_t offset = (end + align - 1) / align * align;
  end = offset + bytes;
  return offset;
}

std::uint32_t bytes_of_type(std::string_view directive) {
  const std::size_t digits = directive.find_first_of("0123456789");
  if (digits == std::string_view::npos) return 0;
  std::uint32_t bits = 0;
  std::from_chars(directive.begin() + digits, directive.end(), bits);
  return bits / 8 * (directive.ends_with("x2") ? 2 : 1);
}

Variable take_variable(Lexer& lexer) {
  Variable variable{.space = lexer.take()};
  std::uint32_t element = 0;
  for (bool of_pointee = false; lexer.at_directive();) {
    const std::string_view directive = lexer.take();
    if (directive == ".align") {
      const auto align = static_cast<std::uint32_t>(lexer.take_number());
      if (!of_pointee) variable.align = align;
    } else if (directive == ".ptr") {
      of_pointee = true;
    } else if (!of_pointee) {
      element = bytes_of_type(directive);
      if (element == 0) fail(Fault::not_simulated, "a variable with ", directive);
    }
  }
  variable.name = lexer.take();
  variable.align = std::max(variable.align, element);
  variable.bytes = element;
  for (; lexer.take_if("["); lexer.expect("]")) variable.bytes *= lexer.at_number() ? lexer.take_number() : 0;
  if (variable.space != ".global" && variable.space != ".const") return variable;

  variable.contents.resize(variable.bytes);
  if (!lexer.take_if("=")) return variable;
  for (std::size_t at = 0; lexer.peek() != ";";) {
    if (lexer.take_if("{") || lexer.take_if("}") || lexer.take_if(",")) continue;
    const std::uint64_t value = lexer.take_number();
    if (at + element > variable.bytes || element > sizeof value) {
      fail(Fault::not_simulated, "the initialiser of ", variable.name);
    }
    std::memcpy(&variable.contents[at], &value, element);
    at += element;
  }
  return variable;
}

}  // namespace plumb::sim
