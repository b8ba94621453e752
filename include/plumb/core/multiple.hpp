// Integers that carry a known factor in their type. Offsets built from them keep a pointer's alignment provable.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "plumb/core/macros.hpp"

namespace plumb {

/// A compile-time integer. It is its own factor.
template <std::int64_t Value>
struct Constant {
  using Int = std::conditional_t<Value == static_cast<int>(Value), int, std::int64_t>;
  [[nodiscard]] PLUMB_HOST_DEVICE static constexpr Int value() { return Value; }
};

template <std::int64_t Value>
inline constexpr Constant<Value> constant{};

template <std::int64_t Factor, std::integral Int = int>
class Multiple;

namespace detail {

// Zero is a multiple of everything, so gcd(0, x) is x.
PLUMB_HOST_DEVICE constexpr std::int64_t gcd(std::int64_t a, std::int64_t b) {
  while (b != 0) {
    const std::int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a < 0 ? -a : a;
}

template <class T>
inline constexpr std::int64_t kFactor = std::integral<T> ? 1 : -1;
template <std::int64_t Value>
inline constexpr std::int64_t kFactor<Constant<Value>> = gcd(Value, 0);
template <std::int64_t Factor, class Int>
inline constexpr std::int64_t kFactor<Multiple<Factor, Int>> = Factor;

struct MultipleAccess {
  template <std::int64_t Factor, class Int>
  PLUMB_HOST_DEVICE static constexpr Multiple<Factor, Int> make(Int value) {
    Multiple<Factor, Int> result;
    result.value_ = value;
    return result;
  }
};

}  // namespace detail

/// A plain integer, a Constant or a Multiple.
template <class T>
concept Integer = detail::kFactor<T> >= 0;

/// What every value of the type is known to be divisible by: 1 for a plain integer, 0 for the constant zero.
template <Integer T>
inline constexpr std::int64_t factor_of = detail::kFactor<T>;

template <Integer T>
PLUMB_HOST_DEVICE constexpr auto value_of(T x) {
  if constexpr (std::integral<T>) {
    return x;
  } else {
    return x.value();
  }
}

/// A run-time integer known to be divisible by `Factor`.
template <std::int64_t Factor, std::integral Int>
class Multiple {
 public:
  Multiple() = default;

  /// Forgetting part of a factor is implicit.
  template <Integer Other>
    requires(detail::gcd(factor_of<Other>, Factor) == Factor && sizeof(value_of(Other{})) <= sizeof(Int))
  PLUMB_HOST_DEVICE constexpr Multiple(Other other) : value_(value_of(other)) {}  // NOLINT(*-explicit-constructor)

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Int value() const { return value_; }

 private:
  friend detail::MultipleAccess;
  Int value_ = 0;
};

/// `value` as a multiple of `Factor`, if it is one.
template <std::int64_t Factor, std::integral Int>
PLUMB_HOST_DEVICE constexpr std::optional<Multiple<Factor, Int>> as_multiple(Int value) {
  if (value % Factor != 0) return std::nullopt;
  return detail::MultipleAccess::make<Factor>(value);
}

/// For non-negative values.
template <std::integral Int>
PLUMB_HOST_DEVICE constexpr Int ceil_div(Int value, std::type_identity_t<Int> divisor) {
  return (value + divisor - 1) / divisor;
}

/// For non-negative values.
template <std::int64_t Factor, std::integral Int>
PLUMB_HOST_DEVICE constexpr Multiple<Factor, Int> round_up(Int value) {
  return detail::MultipleAccess::make<Factor>(static_cast<Int>(ceil_div(value, Factor) * Factor));
}

template <Integer A, Integer B>
PLUMB_HOST_DEVICE constexpr auto operator+(A a, B b) {
  return detail::MultipleAccess::make<detail::gcd(factor_of<A>, factor_of<B>)>(value_of(a) + value_of(b));
}
template <Integer A, Integer B>
PLUMB_HOST_DEVICE constexpr auto operator-(A a, B b) {
  return detail::MultipleAccess::make<detail::gcd(factor_of<A>, factor_of<B>)>(value_of(a) - value_of(b));
}
template <Integer A, Integer B>
PLUMB_HOST_DEVICE constexpr auto operator*(A a, B b) {
  return detail::MultipleAccess::make<factor_of<A> * factor_of<B>>(value_of(a) * value_of(b));
}

template <std::int64_t A, std::int64_t B>
PLUMB_HOST_DEVICE constexpr Constant<A + B> operator+(Constant<A> /*a*/, Constant<B> /*b*/) {
  return {};
}
template <std::int64_t A, std::int64_t B>
PLUMB_HOST_DEVICE constexpr Constant<A - B> operator-(Constant<A> /*a*/, Constant<B> /*b*/) {
  return {};
}
template <std::int64_t A, std::int64_t B>
PLUMB_HOST_DEVICE constexpr Constant<A * B> operator*(Constant<A> /*a*/, Constant<B> /*b*/) {
  return {};
}

/// The same value in 64 bits, so that a product with it cannot overflow.
template <Integer T>
PLUMB_HOST_DEVICE constexpr Multiple<factor_of<T>, std::int64_t> widen(T x) {
  return detail::MultipleAccess::make<factor_of<T>>(static_cast<std::int64_t>(value_of(x)));
}

}  // namespace plumb
