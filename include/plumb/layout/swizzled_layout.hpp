#pragma once

#include <concepts>
#include <cstdint>

#include "plumb/core/macros.hpp"
#include "plumb/layout/layout.hpp"
#include "plumb/layout/swizzle.hpp"

namespace plumb {

/// swizzle(origin + layout(c)), which CuTe prints as `Sw<3,3,3> o origin o layout`. To divide, compose or repeat one,
/// apply the operation to its `layout`.
struct SwizzledLayout {
  Swizzle swizzle;
  Layout layout;
  std::int64_t origin = 0;

  template <std::integral... Index>
  PLUMB_HOST_DEVICE constexpr auto operator()(Index... index) const {
    const auto plain = layout(index...);
    return swizzle(plain + static_cast<decltype(plain)>(origin));
  }
};

PLUMB_CONSTEXPR SwizzledLayout composition(const Swizzle& swizzle, const Layout& layout) {
  if (!swizzle.valid()) detail::refuse("a swizzle needs bits >= 0, base >= 0, |shift| >= bits and fields below bit 60");
  return {swizzle, layout};
}

/// The slice's offset stays inside the swizzle, because a swizzle does not distribute over a sum.
PLUMB_CONSTEXPR SwizzledLayout slice(const IntTuple& coordinate, const SwizzledLayout& whole) {
  const LayoutSlice part = slice_and_offset(coordinate, whole.layout);
  return {whole.swizzle, part.layout, detail::within_limit(whole.origin + part.offset)};
}

template <SwizzledLayout L, std::integral... Index>
PLUMB_HOST_DEVICE constexpr auto offset(Index... index) {
  constexpr Swizzle kSwizzle = L.swizzle;
  constexpr std::int64_t kOrigin = L.origin;
  const auto plain = offset<L.layout>(index...);
  return kSwizzle(plain + static_cast<decltype(plain)>(kOrigin));
}

}  // namespace plumb
