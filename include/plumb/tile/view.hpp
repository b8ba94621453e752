#pragma once

#include <utility>

#include "plumb/core/ptr.hpp"
#include "plumb/core/tuple.hpp"

namespace plumb {

/// A typed pointer with extents and strides, outermost first. Each stride carries its own factor, and every offset
/// goes into the pointer's type, so a view never looks more aligned than it is.
template <class Pointer, class Extents, class Strides>
struct View {
  static_assert(Extents::kSize == Strides::kSize, "plumb: a view needs as many strides as extents");
  using Element = typename Pointer::Element;
  static constexpr int kRank = Extents::kSize;

  Pointer data;
  Extents extents;
  Strides strides;

  template <Integer... Index>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto at(Index... index) const {
    static_assert(sizeof...(Index) == kRank, "plumb: at() takes one index for each dimension of the view");
    return offset_by(std::index_sequence_for<Index...>{}, index...);
  }

 private:
  template <std::size_t... Dim, class... Index>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto offset_by(std::index_sequence<Dim...> /*dims*/, Index... index) const {
    if constexpr (Pointer::kSpace == Space::global) {
      return (data + ... + (widen(index) * get<Dim>(strides)));
    } else {
      return (data + ... + (index * get<Dim>(strides)));
    }
  }
};

template <class Pointer, class Extents, class Strides>
View(Pointer, Extents, Strides) -> View<Pointer, Extents, Strides>;

/// Rows `pitch` elements apart, each contiguous.
template <class Pointer, Integer Rows, Integer Cols, Integer Pitch>
PLUMB_HOST_DEVICE constexpr auto row_major(Pointer data, Rows rows, Cols cols, Pitch pitch) {
  return View{data, Tuple{rows, cols}, Tuple{pitch, Constant<1>{}}};
}

}  // namespace plumb
