#pragma once

#include <type_traits>

#include "plumb/layout/row_map.hpp"
#include "plumb/tile/register_tile.cuh"

namespace plumb {

/// One value for each row of a tile under `Map`. It is a RegisterTile of one column, so it can be loaded and stored.
template <class T, ThreadMap Map>
using RowValues = RegisterTile<T, row_map(Map)>;

namespace detail {

template <ThreadMap Map>
PLUMB_DEVICE constexpr int row_of_value(int value) {
  return step_to<row_of_values(Map)>(value).row;
}

template <ThreadMap Map, class T, ThreadMap Own>
PLUMB_DEVICE T element_for(const RegisterTile<T, Own>& operand, int value) {
  static_assert(Own == Map || Own == row_map(Map),
                "plumb: these registers are not arranged as the first operand's, nor as its rows; load them with its "
                "map, or with row_map() of that");
  return operand.get(Own == Map ? value : row_of_value<Map>(value));
}

template <ThreadMap Map>
PLUMB_DEVICE Coordinate element_for(const Coordinates<Map>& places, int value) {
  return places[value];
}

}  // namespace detail

/// The tile of `function(first's element, the others' elements...)`. Each of the others is a tile under the same map,
/// its RowValues, which are broadcast along the rows, or its coordinates().
template <class Function, class T, ThreadMap Map, class... Others>
[[nodiscard]] PLUMB_DEVICE auto elementwise(Function function, const RegisterTile<T, Map>& first,
                                            const Others&... others) {
  RegisterTile<std::decay_t<decltype(function(first.get(0), detail::element_for<Map>(others, 0)...))>, Map> result{};
#pragma unroll
  for (int i = 0; i < result.kCount; ++i) result.set(i, function(first.get(i), detail::element_for<Map>(others, i)...));
  return result;
}

/// The tile under `Map` that has each row's value all along that row.
template <ThreadMap Map, class T, ThreadMap Rows>
[[nodiscard]] PLUMB_DEVICE RegisterTile<T, Map> broadcast(const RegisterTile<T, Rows>& rows) {
  return elementwise([](T /*zero*/, T value) { return value; }, RegisterTile<T, Map>{}, rows);
}

}  // namespace plumb
