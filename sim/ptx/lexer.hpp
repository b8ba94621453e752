#pragma once

#include <cstdint>
#include <string_view>

namespace plumb::sim {

/// Splits PTX into words, strings and single marks. A token is a view into the text, and is empty at its end.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { advance(); }

  [[nodiscard]] std::string_view peek() const { return token_; }
  [[nodiscard]] bool at_directive() const { return token_.starts_with('.'); }
  [[nodiscard]] bool at_number() const { return !token_.empty() && token_[0] >= '0' && token_[0] <= '9'; }

  std::string_view take();
  bool take_if(std::string_view token);
  void expect(std::string_view token);

  /// With its sign. A float in hexadecimal gives its bits.
  std::uint64_t take_number();

 private:
  void advance();
  void skip_blanks();

  std::string_view rest_, token_;
};

}  // namespace plumb::sim
