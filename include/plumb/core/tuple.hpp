#pragma once

#include <cstddef>
#include <utility>

#include "plumb/core/macros.hpp"

namespace plumb {
namespace detail {

template <std::size_t Index, class T>
struct TupleLeaf {
  T value;
};

template <class Indices, class... Ts>
struct TupleLeaves;
template <std::size_t... Index, class... Ts>
struct TupleLeaves<std::index_sequence<Index...>, Ts...> : TupleLeaf<Index, Ts>... {};

}  // namespace detail

/// Unlike std::tuple it is trivially copyable, as a kernel parameter must be.
template <class... Ts>
struct Tuple : detail::TupleLeaves<std::index_sequence_for<Ts...>, Ts...> {
  static constexpr int kSize = sizeof...(Ts);

  Tuple() = default;
  PLUMB_HOST_DEVICE constexpr Tuple(Ts... values)  // NOLINT(*-explicit-constructor)
    requires(sizeof...(Ts) > 0)
      : detail::TupleLeaves<std::index_sequence_for<Ts...>, Ts...>{{values}...} {}
};

template <class... Ts>
Tuple(Ts...) -> Tuple<Ts...>;

template <std::size_t Index, class T>
PLUMB_HOST_DEVICE constexpr T get(const detail::TupleLeaf<Index, T>& leaf) {
  return leaf.value;
}

}  // namespace plumb
