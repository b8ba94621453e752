// Layouts as text, the way that CuTe prints them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "plumb/core/macros.hpp"
#include "plumb/layout/layout.hpp"
#include "plumb/layout/swizzled_layout.hpp"

namespace plumb {
namespace detail {

/// Reads the tokens of layout notation. After a refusal, position() is at the offending one.
class NotationReader {
 public:
  PLUMB_CONSTEXPR NotationReader(const char* text, std::size_t length) : text_(text), length_(length) {}

  /// The index of the next character that is not white space.
  PLUMB_CONSTEXPR std::size_t position() {
    while (at(position_) == ' ' || (at(position_) >= '\t' && at(position_) <= '\r')) ++position_;
    return position_;
  }
  PLUMB_CONSTEXPR bool done() { return position() == length_; }
  PLUMB_CONSTEXPR char peek() { return at(position()); }
  PLUMB_CONSTEXPR void skip(std::size_t count) { position_ += count; }

  PLUMB_CONSTEXPR bool accept(char wanted) {
    if (peek() != wanted) return false;
    ++position_;
    return true;
  }

  /// `4`, `-4`, CuTe's static `_4` and `_-4`, or `_` alone, which is kAll.
  PLUMB_CONSTEXPR std::int64_t integer() {
    const bool underscore = peek() == '_';
    std::size_t next = position_ + (underscore ? 1 : 0);
    const bool negative = at(next) == '-';
    if (negative) ++next;
    if (!is_digit(at(next)) && (negative || !underscore)) refuse("expected an integer or '('");
    std::int64_t value = is_digit(at(next)) ? 0 : kAll;
    for (; is_digit(at(next)); ++next) value = within_limit(checked_product(value, 10) + (at(next) - '0'));
    position_ = next;
    return negative ? -value : value;
  }

  PLUMB_CONSTEXPR IntTuple tuple(int depth = 0) {
    if (peek() != '(') return integer();
    if (depth == kMaxLayoutDepth) refuse("the nesting is over the limit of 8 levels");
    ++position_;
    IntTuple result;
    if (depth == 0 && accept(')')) return result;
    do {
      result.append(tuple(depth + 1));
    } while (accept(',') && peek() != ')');  // Python prints a tuple of one as (4,).
    if (!accept(')')) refuse("expected ',' or ')'");
    return result;
  }

 private:
  [[nodiscard]] PLUMB_CONSTEXPR char at(std::size_t index) const { return index < length_ ? text_[index] : '\0'; }
  static PLUMB_CONSTEXPR bool is_digit(char c) { return c >= '0' && c <= '9'; }

  const char* text_;
  std::size_t length_;
  std::size_t position_ = 0;
};

}  // namespace detail

inline namespace literals {

/// `"(4,(2,3)):(1,(4,8))"_layout`: paste what CuTe or `plumb layout` printed.
PLUMB_CONSTEXPR Layout operator""_layout(const char* text, std::size_t length) {
  detail::NotationReader reader(text, length);
  const IntTuple shape = reader.tuple();
  if (!reader.accept(':')) detail::refuse("expected ':' and a stride after the shape");
  const IntTuple stride = reader.tuple();
  if (!reader.done()) detail::refuse("unexpected text after the stride");
  return {shape, stride};
}

}  // namespace literals

inline std::string to_string(const IntTuple& tuple) {
  std::string text = tuple.leaves == 0 ? "()" : "";
  for (int i = 0; i < tuple.leaves; ++i) {
    if (i > 0) text += ',';
    text.append(tuple.opens[i], '(');
    text += tuple.leaf[i] == kAll ? "_" : std::to_string(tuple.leaf[i]);
    text.append(tuple.closes[i], ')');
  }
  return text;
}

inline std::string to_string(const Layout& layout) { return to_string(layout.shape) + ':' + to_string(layout.stride); }

inline std::string to_string(const Swizzle& swizzle) {
  return "Sw<" + std::to_string(swizzle.bits) + ',' + std::to_string(swizzle.base) + ',' +
         std::to_string(swizzle.shift) + '>';
}

inline std::string to_string(const SwizzledLayout& swizzled) {
  return to_string(swizzled.swizzle) + " o " + std::to_string(swizzled.origin) + " o " + to_string(swizzled.layout);
}

}  // namespace plumb
