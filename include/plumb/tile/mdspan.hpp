// Views to and from cuda::std::mdspan. It is costly to compile, so toolkit.cuh leaves this header out.
#pragma once

#include <cstdint>
#include <cuda/std/array>
#include <cuda/std/mdspan>
#include <type_traits>
#include <utility>

#include "plumb/tile/view.hpp"

namespace plumb {
namespace detail {

template <std::size_t Dim, class Span>
PLUMB_HOST_DEVICE auto extent_of_span(const Span& span) {
  if constexpr (constexpr std::size_t kExtent = Span::static_extent(Dim); kExtent != cuda::std::dynamic_extent) {
    return Constant<static_cast<std::int64_t>(kExtent)>{};
  } else {
    return static_cast<std::int64_t>(span.extent(Dim));
  }
}

/// A packed layout's stride is a product of extents, so static extents become its factors.
template <std::size_t Dim, class Span>
PLUMB_HOST_DEVICE auto stride_of_span(const Span& span) {
  constexpr bool kRight = std::is_same_v<typename Span::layout_type, cuda::std::layout_right>;
  if constexpr (!kRight && !std::is_same_v<typename Span::layout_type, cuda::std::layout_left>) {
    return static_cast<std::int64_t>(span.stride(Dim));
  } else if constexpr (Dim == (kRight ? Span::rank() - 1 : 0)) {
    return Constant<1>{};
  } else {
    constexpr std::size_t kInner = kRight ? Dim + 1 : Dim - 1;
    return stride_of_span<kInner>(span) * extent_of_span<kInner>(span);
  }
}

}  // namespace detail

/// A view of an mdspan over global memory. It has only its element's alignment: an accessor's promise is not a proof.
template <class T, class Extents, class Mapping, class Accessor>
[[nodiscard]] PLUMB_HOST_DEVICE auto from_mdspan(const cuda::std::mdspan<T, Extents, Mapping, Accessor>& span) {
  static_assert(Extents::rank() > 0 && Mapping::template mapping<Extents>::is_always_strided(),
                "plumb: a view needs at least one dimension, and a stride for each; this mdspan has none");
  return [&]<std::size_t... Dim>(std::index_sequence<Dim...>) {
    return View{global_ptr(span.data_handle()), Tuple{detail::extent_of_span<Dim>(span)...},
                Tuple{detail::stride_of_span<Dim>(span)...}};
  }(std::make_index_sequence<Extents::rank()>{});
}

/// The view's strides must be positive, as mdspan requires.
template <class Pointer, class Extents, class Strides>
[[nodiscard]] PLUMB_HOST_DEVICE auto to_mdspan(const View<Pointer, Extents, Strides>& view) {
  using T = typename Pointer::Element;
  static_assert(Pointer::kSpace == Space::global && bits_of<T> >= 8,
                "plumb: only a view of whole bytes in global memory converts to an mdspan");
  using SpanExtents = cuda::std::dextents<std::int64_t, Extents::kSize>;
  return [&]<std::size_t... Dim>(std::index_sequence<Dim...>) {
    const cuda::std::array<std::int64_t, Extents::kSize> strides{widen(stride<Dim>(view)).value()...};
    return cuda::std::mdspan<T, SpanExtents, cuda::std::layout_stride>(
        raw_pointer(view.data), {SpanExtents(value_of(extent<Dim>(view))...), strides});
  }(std::make_index_sequence<Extents::kSize>{});
}

}  // namespace plumb
