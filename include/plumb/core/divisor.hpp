#pragma once

#include <bit>
#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::detail {

struct Division {
  int quotient, remainder;
};

/// Division of values in [0, 2^31) by a positive number that the host knows: a GPU has no integer divider.
class Divisor {
 public:
  Divisor() = default;
  constexpr explicit Divisor(int value) : value_(value) {
    if (value == 1) return;
    shift_ += std::bit_width(static_cast<unsigned>(value - 1));
    reciprocal_ = static_cast<std::uint32_t>(((std::uint64_t{1} << shift_) + value - 1) / value);
  }

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int value() const { return value_; }

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Division divide(int dividend) const {
    const auto quotient = static_cast<int>(std::uint64_t{reciprocal_} * static_cast<std::uint32_t>(dividend) >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  int value_ = 1;
  std::uint32_t reciprocal_ = 1U << 31;
  int shift_ = 31;
};

/// The same for a number that is used only a few times.
class PlainDivisor {
 public:
  PlainDivisor() = default;
  PLUMB_HOST_DEVICE constexpr explicit PlainDivisor(int value) : value_(value) {}
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int value() const { return value_; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Division divide(int dividend) const {
    const auto quotient = static_cast<int>(static_cast<unsigned>(dividend) / static_cast<unsigned>(value_));
    return {quotient, dividend - quotient * value_};
  }

 private:
  int value_ = 1;
};

}  // namespace plumb::detail
