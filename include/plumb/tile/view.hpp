#pragma once

#include <cstddef>
#include <type_traits>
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

/// Columns `pitch` elements apart, each contiguous.
template <class Pointer, Integer Rows, Integer Cols, Integer Pitch>
PLUMB_HOST_DEVICE constexpr auto column_major(Pointer data, Rows rows, Cols cols, Pitch pitch) {
  return View{data, Tuple{rows, cols}, Tuple{Constant<1>{}, pitch}};
}

template <std::size_t Dim, class Pointer, class Extents, class Strides>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr auto extent(const View<Pointer, Extents, Strides>& view) {
  return get<Dim>(view.extents);
}

template <std::size_t Dim, class Pointer, class Extents, class Strides>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr auto stride(const View<Pointer, Extents, Strides>& view) {
  return get<Dim>(view.strides);
}

namespace detail {

template <class AnyView, std::size_t Dim>
inline constexpr bool kIsContiguous = std::is_same_v<decltype(stride<Dim>(std::declval<AnyView>())), Constant<1>>;

template <std::size_t Dropped, class AnyView, class Pointer, std::size_t... Dim>
PLUMB_HOST_DEVICE constexpr auto drop_dimension(const AnyView& view, Pointer data,
                                                std::index_sequence<Dim...> /*kept*/) {
  return View{data, Tuple{extent<Dim + (Dim >= Dropped)>(view)...}, Tuple{stride<Dim + (Dim >= Dropped)>(view)...}};
}

}  // namespace detail

/// The view of one dimension fewer, with dimension `Dim` fixed at `index`.
template <std::size_t Dim, class Pointer, class Extents, class Strides, Integer Index>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr auto slice(const View<Pointer, Extents, Strides>& view, Index index) {
  static_assert(Extents::kSize > 1 && Dim < Extents::kSize,
                "plumb: slice<Dim> needs a view of two or more dimensions, Dim among them; at() gives an element");
  return detail::drop_dimension<Dim>(view, view.data + widen(index) * stride<Dim>(view),
                                     std::make_index_sequence<Extents::kSize - 1>{});
}

/// The part of a view that starts at `origin` and has these extents, which the caller keeps inside it.
template <class Pointer, class Extents, class Strides, Integer... Origin, Integer... Extent>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr auto subview(const View<Pointer, Extents, Strides>& view,
                                                       Tuple<Origin...> origin, Tuple<Extent...> extents) {
  return [&]<std::size_t... Dim>(std::index_sequence<Dim...>) {
    return View{view.at(get<Dim>(origin)...), extents, view.strides};
  }(std::index_sequence_for<Origin...>{});
}

template <class Pointer, class Rows, class Cols, class Strides>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr auto transposed(const View<Pointer, Tuple<Rows, Cols>, Strides>& view) {
  return View{view.data, Tuple{extent<1>(view), extent<0>(view)}, Tuple{stride<1>(view), stride<0>(view)}};
}

}  // namespace plumb
