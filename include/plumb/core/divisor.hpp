#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::detail {

/// Division of values in [0, 2^31) by a positive number that the host knows: a GPU has no integer divider.
class Divisor {
 public:
  Divisor() = default;
  constexpr explicit Divisor(int value) : value_(value) {
    while ((std::int64_t{1} << (shift_ - 31)) < value) ++shift_;
    reciprocal_ = static_cast<std::uint32_t>(((std::uint64_t{1} << shift_) + value - 1) / value);
  }

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int value() const { return value_; }

  struct Result {
    int quotient, remainder;
  };
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Result divide(int dividend) const {
    const auto quotient = static_cast<int>(std::uint64_t{reciprocal_} * static_cast<std::uint32_t>(dividend) >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  int value_ = 1;
  std::uint32_t reciprocal_ = 1U << 31;
  int shift_ = 31;
};

}  // namespace plumb::detail
