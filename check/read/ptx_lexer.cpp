#include "read/ptx_lexer.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "ir/limits.hpp"

namespace plumb::check {
namespace {

constexpr auto kInWord = [] {
  std::array<bool, 256> table{};
  for (int c = 0; c < 256; ++c) {
    table[c] = (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' ||
               c == '%' || c == '.' || c >= 128;
  }
  return table;
}();

bool in_word(char c) { return kInWord[static_cast<unsigned char>(c)]; }

// Floats written in hexadecimal give their bits.
uint64_t parse_number(std::string_view text) {
  int base = 10;
  if (text.size() > 1 && text[0] == '0') {
    const char prefix = static_cast<char>(text[1] | 0x20);
    base = prefix == 'x' || prefix == 'f' || prefix == 'd' ? 16 : prefix == 'b' ? 2 : 8;
    text.remove_prefix(base == 8 ? 1 : 2);
  }
  uint64_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, base);
  return value;
}

}  // namespace

PtxLexer::PtxLexer(std::string_view text) : next_(text.data()), end_(text.data() + text.size()) {
  if (text.starts_with("\xEF\xBB\xBF")) next_ += 3;
  advance();
}

void PtxLexer::fail(const std::string& what) const {
  throw BadInput("line " + std::to_string(token_.line) + ": " + what);
}

inline void PtxLexer::skip_blanks() {
  while (true) {
    const char* at = next_;
    uint32_t line = line_;
    while (at != end_ && static_cast<unsigned char>(*at) <= ' ') line += *at++ == '\n';
    next_ = at;
    line_ = line;
    if (at == end_ || (*at != '/' && *at != '#')) return;
    const std::string_view rest(next_, end_ - next_);
    if (rest.starts_with("//") || rest[0] == '#') {
      next_ += std::min(rest.find('\n'), rest.size());
    } else if (rest.starts_with("/*")) {
      const size_t close = rest.find("*/", 2);
      if (close == std::string_view::npos) fail("the file ends inside a comment; is it truncated?");
      line_ += std::count(next_, next_ + close, '\n');
      next_ += close + 2;
    } else {
      return;
    }
  }
}

void PtxLexer::advance() {
  skip_blanks();
  const char* start = next_;
  token_.line = line_;
  if (next_ == end_) {
    token_.kind = Token::kEnd;
  } else if (in_word(*next_)) {
    token_.kind = *next_ >= '0' && *next_ <= '9' ? Token::kNumber : Token::kWord;
    while (true) {
      next_ = std::find_if_not(next_, end_, [](char c) { return in_word(c); });
      if (end_ - next_ < 2 || next_[0] != ':' || next_[1] != ':') break;
      next_ += 2;
    }
  } else if (*next_++ == '"') {
    token_.kind = Token::kString;
    while (next_ != end_ && *next_ != '"' && *next_ != '\n') next_ += *next_ == '\\' && end_ - next_ > 1 ? 2 : 1;
    token_.text = {start + 1, static_cast<size_t>(next_ - start - 1)};
    if (next_ != end_ && *next_ == '"') ++next_;
    return;
  } else {
    token_.kind = Token::kPunctuation;
  }
  token_.text = {start, static_cast<size_t>(next_ - start)};
}

Token PtxLexer::take() {
  if (token_.kind == Token::kEnd) fail("the file ends in the middle of a declaration or function; is it truncated?");
  const Token taken = token_;
  advance();
  return taken;
}

bool PtxLexer::take_if(char punctuation) {
  if (!token_.is(punctuation)) return false;
  advance();
  return true;
}

uint64_t PtxLexer::take_number() { return token_.kind == Token::kNumber ? parse_number(take().text) : 0; }

// Sums and products of numbers, with at most one name added. Inline assembly can hold any C expression.
Atom PtxLexer::take_atom() {
  Atom atom;
  uint64_t product = 1;
  int parentheses = 0;
  while (true) {
    if (token_.kind == Token::kPunctuation) {
      const char c = token_.text[0];
      if (c == ';' || (parentheses == 0 && (c == ',' || c == '|' || c == ']' || c == '}' || c == ')'))) return atom;
      if (c == '-') {
        product = -product;
      } else if (c == '!') {
        atom.negated = true;
      } else if (c != '+') {
        parentheses += (c == '(' || c == '[') - (c == ')' || c == ']');
        atom.understood = false;
      }
      advance();
    } else if (token_.kind == Token::kNumber) {
      product *= take_number();
      if (take_if('*')) continue;
      atom.value += product;
      product = 1;
    } else {
      atom.understood = atom.understood && atom.name.empty() && product == 1;
      atom.name = take().text;
    }
  }
}

void PtxLexer::take_operands(PtxOperands& operands) {
  operands.list.clear();
  operands.atoms.clear();
  while (!take_if(';')) {
    PtxOperand operand{.first = static_cast<uint32_t>(operands.atoms.size())};
    int depth = 0;
    while (!token_.is(';') && (depth > 0 || !take_if(','))) {
      if (token_.is('[') || token_.is('{') || token_.is('(')) {
        if (!operand.bracket) operand.bracket = token_.text[0];
        ++depth;
        advance();
      } else if (take_if(']') || take_if('}') || take_if(')')) {
        --depth;
      } else if (!take_if(',') && !take_if('|')) {
        operands.atoms.push_back(take_atom());
      }
    }
    operand.count = operands.atoms.size() - operand.first;
    operands.list.push_back(operand);
  }
}

void PtxLexer::skip_statement() {
  while (!take().is(';')) {
  }
}

void PtxLexer::skip_line(uint32_t line) {
  while (token_.kind != Token::kEnd && token_.line == line && !token_.is('{') && !token_.is('}')) {
    if (take().is(';')) return;
  }
}

void PtxLexer::take_data(std::string& bytes) {
  size_t size = 0;
  for (bool expected = false; !take_if('}');) {
    const Token token = take();
    if (token.text.starts_with(".b")) {
      size = token.text == ".b8" ? 1 : token.text == ".b16" ? 2 : token.text == ".b32" ? 4 : 8;
    } else if (expected && token.kind != Token::kPunctuation) {
      const uint64_t value = token.kind == Token::kNumber ? parse_number(token.text) : take_if('+') ? take_number() : 0;
      bytes.append(reinterpret_cast<const char*>(&value), size);
    }
    expected = token.text.starts_with(".b") || token.is(',') || (expected && token.is('-'));
  }
}

void PtxLexer::skip_embedded_source() {
  take();
  int64_t depth = 0;
  do {
    if (token_.text == ".source_begin") {
      const size_t length = std::string_view(next_, end_ - next_).find(".source_end");
      if (length == std::string_view::npos) fail("the file ends inside embedded source; is it truncated?");
      line_ += std::count(next_, next_ + length, '\n');
      next_ += length;
    }
    const Token token = take();
    depth += token.is('{') - token.is('}');
  } while (depth > 0);
}

void PtxLexer::skip_braces() {
  int depth = 0;
  do {
    const Token token = take();
    depth += token.is('{') - token.is('}');
    if (depth > kMaxBraceDepth) fail("braces nest deeper than the limit of " + std::to_string(kMaxBraceDepth));
  } while (depth > 0);
}

}  // namespace plumb::check
