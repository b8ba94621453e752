#include "ptx/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "base/fault.hpp"

namespace plumb::sim {
namespace {

bool in_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || c == '.' || c == '%' ||
         c == '_' || c == '$';
}

}  // namespace

std::string_view Lexer::take() {
  if (token_.empty()) fail(Fault::illegal, "the PTX ends within a statement");
  const std::string_view taken = token_;
  advance();
  return taken;
}

bool Lexer::take_if(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!take_if(token)) fail(Fault::not_simulated, "the PTX has '", token_, "' where '", token, "' was expected");
}

std::uint64_t Lexer::take_number() {
  const bool negative = take_if("-");
  const std::string_view word = take();
  std::string_view digits = word.substr(0, word.size() - int{word.ends_with('U')});
  int base = word[0] == '0' ? 8 : 10;
  if (base == 8 && digits.size() > 2 && digits[1] > '9') {
    base = digits[1] == 'b' ? 2 : 16;
    digits.remove_prefix(2);
  }
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc{} || end != digits.end()) fail(Fault::not_simulated, "the number '", word, "'");
  return negative ? -value : value;
}

void Lexer::skip_blanks() {
  const auto skip_past = [&](std::string_view end) {
    const std::size_t at = rest_.find(end, 2);
    rest_.remove_prefix(at == std::string_view::npos ? rest_.size() : at + end.size());
  };
  while (!rest_.empty()) {
    if (static_cast<unsigned char>(rest_[0]) <= ' ') {
      rest_.remove_prefix(1);
    } else if (rest_.starts_with("//")) {
      skip_past("\n");
    } else if (rest_.starts_with("/*")) {
      skip_past("*/");
    } else {
      return;
    }
  }
}

void Lexer::advance() {
  skip_blanks();
  std::size_t length = 0;
  while (length < rest_.size()) {
    if (in_word(rest_[length])) {
      ++length;
    } else if (length > 0 && rest_.substr(length).starts_with("::")) {
      length += 2;
    } else {
      break;
    }
  }
  if (length == 0 && !rest_.empty()) {
    length = rest_[0] == '"' ? std::min(rest_.find('"', 1), rest_.size() - 1) + 1 : 1;
  }
  token_ = rest_.substr(0, length);
  rest_.remove_prefix(length);
}

}  // namespace plumb::sim
