// Under programmatic dependent launch a kernel starts while the one before it still reads and writes. Parameters that
// lead to global memory are therefore Pending, and only the token from grid_wait() opens them.
#pragma once

#include <optional>
#include <type_traits>

#include "plumb/core/macros.hpp"

namespace plumb {

template <class T>
class Early;
template <class T>
class Pending;

namespace detail {

struct GridAccess;

template <class T>
inline constexpr bool kIsPending = false;
template <class T>
inline constexpr bool kIsPending<Pending<T>> = true;
template <class T>
inline constexpr bool kIsPending<Early<T>> = true;

template <class T>
PLUMB_HOST_DEVICE constexpr bool require_opened() {
  static_assert(!kIsPending<T>,
                "plumb: this parameter is Pending, as the kernel before may still be using its memory; call "
                "grid_wait() first, and use parameter.open(token)");
  return !kIsPending<T>;
}

}  // namespace detail

/// Proof that this thread has waited for the grids before it.
class GridToken {
 public:
  template <class Forged = GridToken>
  PLUMB_HOST_DEVICE GridToken() {
    static_assert(sizeof(Forged) == 0, "plumb: a GridToken cannot be made up; get one from grid_wait()");
  }
  GridToken(const GridToken&) = delete;
  GridToken& operator=(const GridToken&) = delete;
  PLUMB_HOST_DEVICE ~GridToken() {}  // NOLINT(*-use-equals-default): a trivial type could be forged by bit_cast.

 private:
  friend detail::GridAccess;
  struct Waited {};
  PLUMB_HOST_DEVICE explicit GridToken(Waited /*proof*/) {}
};

/// What a Pending parameter gives before the wait: addresses can be worked out and prefetched, but not used.
template <class T>
class Early {
 public:
  Early() = default;
  PLUMB_HOST_DEVICE constexpr Early(T value) : value_(value) {}  // NOLINT(*-explicit-constructor)

  [[nodiscard]] PLUMB_HOST_DEVICE T open(const GridToken& /*waited*/) const { return value_; }

  template <class Offset>
  PLUMB_HOST_DEVICE auto operator+(Offset elements) const {
    return wrap(value_ + elements);
  }
  template <class... Index>
  [[nodiscard]] PLUMB_HOST_DEVICE auto at(Index... index) const {
    return wrap(value_.at(index...));
  }
  template <int Bytes>
  [[nodiscard]] PLUMB_HOST_DEVICE auto aligned() const {
    const auto found = value_.template aligned<Bytes>();
    return found ? std::optional(wrap(*found)) : std::nullopt;
  }

  /// A member of a struct, or what one of its functions returns.
  template <auto Member, class... Arguments>
  [[nodiscard]] PLUMB_HOST_DEVICE auto get(Arguments... arguments) const {
    if constexpr (std::is_member_function_pointer_v<decltype(Member)>) {
      return wrap((value_.*Member)(arguments...));
    } else {
      return Early<decltype(value_.*Member)>(value_.*Member);
    }
  }

  /// The numbers in a struct, which its own layout() gives without the addresses.
  [[nodiscard]] PLUMB_HOST_DEVICE auto layout() const { return value_.layout(); }

 private:
  friend detail::GridAccess;

  template <class Result>
  PLUMB_HOST_DEVICE static Early<Result> wrap(Result result) {
    return result;
  }

  T value_;
};

template <class T>
class Pending {
 public:
  Pending() = default;
  Pending(const T& value) : value_(value) {}  // NOLINT(*-explicit-constructor)

  [[nodiscard]] PLUMB_HOST_DEVICE const T& open(const GridToken& /*waited*/) const { return value_; }
  [[nodiscard]] PLUMB_HOST_DEVICE Early<const T&> early() const { return value_; }

  /// These two only explain the mistake of using the parameter as the view or pointer inside it.
  template <class... Index>
  PLUMB_HOST_DEVICE auto at(Index... index) const {
    detail::require_opened<Pending>();
    return value_.at(index...);
  }
  template <class Offset>
  PLUMB_HOST_DEVICE auto operator+(Offset elements) const {
    detail::require_opened<Pending>();
    return value_ + elements;
  }

 private:
  friend detail::GridAccess;
  T value_;
};

namespace detail {

struct GridAccess {
  PLUMB_HOST_DEVICE static GridToken token() { return GridToken(GridToken::Waited{}); }

  template <class Wrapper>
  PLUMB_HOST_DEVICE static const auto& unopened(const Wrapper& pending) {
    return pending.value_;
  }
};

}  // namespace detail
}  // namespace plumb
