#pragma once

#include <cstddef>
#include <utility>

#include "plumb/core/macros.hpp"

namespace plumb {

/// Unlike std::tuple it is trivially copyable and of standard layout, as kernel parameters need.
template <class... Ts>
struct Tuple {
  static constexpr int kSize = 0;
};

template <class First, class... Rest>
struct Tuple<First, Rest...> {
  static constexpr int kSize = 1 + sizeof...(Rest);

  Tuple() = default;
  PLUMB_HOST_DEVICE constexpr Tuple(First head, Rest... tail)  // NOLINT(*-explicit-constructor)
      : first(head), rest{tail...} {}

  First first;
  Tuple<Rest...> rest;
};

template <class... Ts>
Tuple(Ts...) -> Tuple<Ts...>;

template <std::size_t Index, class... Ts>
PLUMB_HOST_DEVICE constexpr auto get(const Tuple<Ts...>& tuple) {
  static_assert(Index < sizeof...(Ts), "plumb: this index is past the end of the tuple, or of the view's dimensions");
  if constexpr (Index == 0) {
    return tuple.first;
  } else {
    return get<Index - 1>(tuple.rest);
  }
}

}  // namespace plumb

// For structured bindings.
template <class... Ts>
struct std::tuple_size<plumb::Tuple<Ts...>> : std::integral_constant<std::size_t, sizeof...(Ts)> {};
template <std::size_t Index, class... Ts>
struct std::tuple_element<Index, plumb::Tuple<Ts...>> {
  using type = decltype(plumb::get<Index>(std::declval<plumb::Tuple<Ts...>>()));
};
