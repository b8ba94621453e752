// Splits PTX into tokens, and an instruction's tokens into operands.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace plumb::check {

struct Token {
  enum Kind : uint8_t { kEnd, kWord, kNumber, kString, kPunctuation };
  Kind kind = kEnd;
  std::string_view text;
  uint32_t line = 1;

  bool is(char punctuation) const { return kind == kPunctuation && text[0] == punctuation; }
  bool is_directive() const { return kind == kWord && text[0] == '.'; }
};

// A name plus a number; either may be missing.
struct Atom {
  std::string_view name;
  uint64_t value = 0;
  bool negated = false;
  bool understood = true;
};

// What stands between two commas: one atom, or several in brackets, braces or parentheses, or `r|p`.
struct PtxOperand {
  uint32_t first = 0;
  uint32_t count = 0;
  char bracket = 0;
};

struct PtxOperands {
  std::vector<PtxOperand> list;
  std::vector<Atom> atoms;
};

class PtxLexer {
 public:
  explicit PtxLexer(std::string_view text);

  const Token& peek() const { return token_; }
  Token take();
  bool take_if(char punctuation);
  uint64_t take_number();  // 0 if the next token is none

  // Reads up to and including the semicolon.
  void take_operands(PtxOperands& operands);
  void skip_statement();
  // Skips the rest of a directive that ends with its line or a semicolon.
  void skip_line(uint32_t line);
  void skip_braces();
  // Appends the bytes of a section, from its opening brace on. A label counts as 0.
  void take_data(std::string& bytes);
  // From the directive on. Between .source_begin and .source_end lies text in any language.
  void skip_embedded_source();

  [[noreturn]] void fail(const std::string& what) const;

 private:
  void advance();
  void skip_blanks();
  Atom take_atom();

  const char* next_;
  const char* end_;
  uint32_t line_ = 1;
  Token token_;
};

}  // namespace plumb::check
