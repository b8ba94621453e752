// Under programmatic dependent launch a kernel starts while the one before it still reads and writes. Parameters that
// lead to global memory are therefore Pending, and only the token from grid_wait() opens them.
#pragma once

#include "plumb/core/macros.hpp"

namespace plumb {
namespace detail {
struct GridAccess;
}

/// Proof that this thread has waited for the grids before it.
class GridToken {
 public:
  GridToken(const GridToken&) = delete;
  GridToken& operator=(const GridToken&) = delete;
  PLUMB_HOST_DEVICE ~GridToken() {}  // NOLINT(*-use-equals-default): a trivial type could be forged by bit_cast.

 private:
  friend detail::GridAccess;
  PLUMB_HOST_DEVICE GridToken() {}  // NOLINT(*-use-equals-default): keeps `{}` from building one.
};

template <class T>
class Pending {
 public:
  Pending() = default;
  Pending(const T& value) : value_(value) {}  // NOLINT(*-explicit-constructor)

  [[nodiscard]] PLUMB_HOST_DEVICE const T& open(const GridToken& /*waited*/) const { return value_; }

 private:
  friend detail::GridAccess;
  T value_;
};

namespace detail {

struct GridAccess {
  PLUMB_HOST_DEVICE static GridToken token() { return {}; }

  template <class T>
  PLUMB_HOST_DEVICE static const T& unopened(const Pending<T>& pending) {
    return pending.value_;
  }
};

}  // namespace detail
}  // namespace plumb
