// Reductions of registers: along each row within a warp, and over a whole team. The order is fixed, and every thread
// gets the same bits. `combine` must be associative and commutative.
#pragma once

#include <type_traits>

#include "plumb/tile/access.cuh"
#include "plumb/tile/elementwise.cuh"
#include "plumb/tile/team.cuh"

namespace plumb {

struct Sum {
  template <class T>
  PLUMB_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

/// Unlike fmaxf, it keeps a NaN.
struct Max {
  template <class T>
  PLUMB_DEVICE T operator()(T a, T b) const {
    if constexpr (std::is_same_v<T, float>) {
      return ptx::max_nan(a, b);
    } else {
      return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
    }
  }
};

namespace detail {

/// Among the lanes whose indices differ only in `LaneBits`.
template <int LaneBits, class T, class Combine>
PLUMB_DEVICE T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) {
    if ((LaneBits & bit) != 0) value = combine(value, static_cast<T>(__shfl_xor_sync(~0U, value, bit)));
  }
  return value;
}

}  // namespace detail

/// Whole warps call this. The zeros that load() gives past a tile's edge count.
template <class T, ThreadMap Map, class Combine>
[[nodiscard]] PLUMB_DEVICE RowValues<T, Map> reduce_rows(const RegisterTile<T, Map>& tile, Combine combine) {
  constexpr int kLaneBits = detail::lanes_along_row(Map);
  static_assert(kLaneBits != detail::kRowsLeaveTheWarp,
                "plumb: a row reduction needs whole warps, and each row held once by 1, 2, 4... lanes of one warp; use "
                "one warp across, or block_reduce() for a row that a team holds");
  RowValues<T, Map> rows{};
  int started = 0;  // Rows first appear in their own order.
#pragma unroll
  for (int i = 0; i < Map.values(); ++i) {
    const int row = detail::row_of_value<Map>(i);
    rows.set(row, row == started ? tile.get(i) : combine(rows.get(row), tile.get(i)));
    if (row == started) ++started;
  }
  return elementwise([&](T part) { return detail::reduce_lanes<kLaneBits>(part, combine); }, rows);
}

template <class T, ThreadMap Map>
[[nodiscard]] PLUMB_DEVICE RowValues<T, Map> row_max(const RegisterTile<T, Map>& tile) {
  return reduce_rows(tile, Max{});
}

template <class T, ThreadMap Map>
[[nodiscard]] PLUMB_DEVICE RowValues<T, Map> row_sum(const RegisterTile<T, Map>& tile) {
  return reduce_rows(tile, Sum{});
}

/// Combines one value from each thread of a team. `scratch` has an element for each of its warps, and is free again on
/// return.
template <class T, class Combine, int AlignBits>
[[nodiscard]] PLUMB_DEVICE T block_reduce(std::type_identity_t<T> value, Combine combine, Team team,
                                          BitPtr<T, Space::shared, AlignBits> scratch) {
  value = detail::reduce_lanes<31>(value, combine);
  if (ptx::lane_index() == 0) store(scratch + (thread_index() / 32 - team.first_warp), value);
  team.sync();
  value = load(scratch);
  for (int warp = 1; warp < team.warps; ++warp) value = combine(value, load(scratch + warp));
  team.sync();
  return value;
}

/// The same over all the values that the team's threads hold of a tile.
template <class T, int Count, class Combine, int AlignBits>
[[nodiscard]] PLUMB_DEVICE T block_reduce(const Fragment<T, Count>& values, Combine combine, Team team,
                                          BitPtr<T, Space::shared, AlignBits> scratch) {
  T mine = values.get(0);
#pragma unroll
  for (int i = 1; i < Count; ++i) mine = combine(mine, values.get(i));
  return block_reduce(mine, combine, team, scratch);
}

}  // namespace plumb
