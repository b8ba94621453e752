// Under programmatic dependent launch a kernel starts while the one before it still reads and writes. Parameters that
// lead to global memory are therefore Pending, and only the token from grid_wait() opens them.
#pragma once

#include "plumb/core/macros.hpp"

namespace plumb {

template <class T>
class Pending;

namespace detail {

struct GridAccess;

template <class T>
inline constexpr bool kIsPending = false;
template <class T>
inline constexpr bool kIsPending<Pending<T>> = true;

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

template <class T>
class Pending {
 public:
  Pending() = default;
  Pending(const T& value) : value_(value) {}  // NOLINT(*-explicit-constructor)

  [[nodiscard]] PLUMB_HOST_DEVICE const T& open(const GridToken& /*waited*/) const { return value_; }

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

  template <class T>
  PLUMB_HOST_DEVICE static const T& unopened(const Pending<T>& pending) {
    return pending.value_;
  }
};

}  // namespace detail
}  // namespace plumb
