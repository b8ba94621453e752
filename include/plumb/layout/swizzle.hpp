#pragma once

#include "plumb/core/macros.hpp"

namespace plumb {

/// CuTe's Swizzle<B, M, S>: XORs the `bits` bits that start at bit `base + shift` into those that start at bit `base`.
/// A negative shift XORs the low field into the high one. Runs of 2^base offsets stay together, and a swizzle is its
/// own inverse. On byte offsets, TMA's 32-, 64- and 128-byte modes are {1, 4, 3}, {2, 4, 3} and {3, 4, 3}.
struct Swizzle {
  int bits = 0;
  int base = 0;
  int shift = 0;

  template <class Integer>
  PLUMB_HOST_DEVICE constexpr Integer operator()(Integer offset) const {
    const auto low_field = static_cast<Integer>(((Integer{1} << bits) - 1) << base);
    if (shift >= 0) return static_cast<Integer>(offset ^ ((offset >> shift) & low_field));
    return static_cast<Integer>(offset ^ ((offset & low_field) << -shift));
  }

  /// The two fields must not overlap, or the map is no permutation, and must lie below bit 60.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool valid() const {
    const long long distance = shift < 0 ? -static_cast<long long>(shift) : shift;
    return bits >= 0 && base >= 0 && distance >= bits && distance + bits + base <= 60;
  }

  /// The pattern repeats every 2^period_bits() offsets, so a swizzled tile must start on such a boundary.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int period_bits() const {
    return bits == 0 ? 0 : base + bits + (shift < 0 ? -shift : shift);
  }

  friend constexpr bool operator==(const Swizzle&, const Swizzle&) = default;
};

}  // namespace plumb
