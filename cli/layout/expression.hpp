#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

#include "layout/value.hpp"

namespace plumb::cli {

inline constexpr std::size_t kMaxExpressionLength = 16384;
inline constexpr int kMaxExpressionDepth = 32;

/// The message says where in the expression the fault lies, and quotes that line with a caret under it.
class ExpressionError : public std::runtime_error {
 public:
  ExpressionError(const std::string& message, bool malformed) : std::runtime_error(message), malformed_(malformed) {}

  /// False if the text is well formed, but one of its functions has no answer.
  [[nodiscard]] bool malformed() const { return malformed_; }

 private:
  bool malformed_;
};

Value evaluate(std::string_view expression);

}  // namespace plumb::cli
