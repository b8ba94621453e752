// A thread's share of a tile, and the widest accesses that the types of the two prove legal.
#pragma once

#include "plumb/tile/tile.hpp"

namespace plumb {
namespace detail {

template <Coordinate Factors, class Tile>
PLUMB_HOST_DEVICE constexpr auto at_multiples(const Tile& tile, Coordinate place) {
  return tile.at(MultipleAccess::make<Factors.row>(place.row), MultipleAccess::make<Factors.col>(place.col));
}

/// Whether one access can move `Count` elements along `Dim`, from every coordinate with these factors.
template <class Tile, int Dim, int Count, Coordinate Factors>
inline constexpr bool kProvesRun = Tile::kContiguous[Dim] % Count == 0 && Factors[Dim] % Count == 0 &&
                                   decltype(at_multiples<Factors>(std::declval<const Tile&>(), {}))::kAlignBits >=
                                       Count * bits_of<typename Tile::Element>;

/// The dimension along which a thread's consecutive values run, if they do.
PLUMB_CONSTEXPR int run_dim(const ThreadMap& map) { return map.value_steps.step[0] == unit_step(0) ? 0 : 1; }

PLUMB_CONSTEXPR Coordinate run_factors(const ThreadMap& map, int count) {
  return common_factors(map.thread_steps.factors(), map.value_steps.every(count).factors());
}

template <ThreadMap Map, class Tile, int Count = 128 / bits_of<typename Tile::Element>>
PLUMB_CONSTEXPR int widest_run() {
  if constexpr (Count == 1) {
    return 1;
  } else if constexpr (Map.value_steps.starts_with(Count, unit_step(run_dim(Map)))) {
    return kProvesRun<Tile, run_dim(Map), Count, run_factors(Map, Count)> ? Count : widest_run<Map, Tile, Count / 2>();
  } else {
    return widest_run<Map, Tile, Count / 2>();
  }
}

/// ldmatrix and stmatrix move 8 rows of 16 bytes, and give 4 bytes of a row to each of 4 neighbouring lanes. The
/// transposed form gives each 16-bit element of a row to a different group of 4 lanes.
struct MatrixPlan {
  bool possible = false;
  bool transposed = false;
  int dim = 1;         ///< Along which the rows of 16 bytes lie.
  Coordinate factors;  ///< Of where they start.
};

PLUMB_CONSTEXPR MatrixPlan plan_matrices(const ThreadMap& map, int bits, int dim) {
  const Steps& lanes = map.thread_steps;
  const Coordinate along = unit_step(dim);
  if (bits > 32 || map.threads() % 32 != 0 || map.values() * bits % 32 != 0) return {};
  if (const int per_word = 32 / bits;
      map.value_steps.starts_with(per_word, along) && lanes.starts_with(4, per_word * along)) {
    return {true, false, dim, common_factors(lanes.every(4).factors(), map.value_steps.every(per_word).factors())};
  }
  if (bits == 16 && lanes.extent[0] == 4 && lanes.every(4).starts_with(8, along)) {
    const Coordinate of_threads = common_factors(lanes.step[0], lanes.every(4).every(8).factors());
    return {true, true, dim, common_factors(of_threads, map.value_steps.factors())};
  }
  return {};
}

template <ThreadMap Map, class Tile>
PLUMB_CONSTEXPR MatrixPlan matrix_plan() {
  constexpr int kBits = bits_of<typename Tile::Element>;
  constexpr MatrixPlan kPlan = plan_matrices(Map, kBits, Tile::kContiguous.col > 1 ? 1 : 0);
  if constexpr (kPlan.possible && kSpaceOf<Tile> == Space::shared && kAlwaysWhole<Tile>) {
    if (kProvesRun<Tile, kPlan.dim, 128 / kBits, kPlan.factors>) return kPlan;
  }
  return {};
}

/// The row of 16 bytes whose address `thread` supplies, for the matrix that fills register `word` of every lane.
template <ThreadMap Map, bool Transposed, int Bits>
PLUMB_HOST_DEVICE constexpr Coordinate matrix_row(int thread, int word) {
  const int warp_start = thread & ~31;
  const int row = thread & 7;
  if constexpr (Transposed) {
    return Coordinates<Map>(warp_start + row / 2)[2 * word + row % 2];
  } else {
    return Coordinates<Map>(warp_start + 4 * row)[32 / Bits * word];
  }
}

/// The coalesced map with the longest runs that both tiles can move at once. It follows global memory's direction.
template <int Threads, class From, class To, int Count = 128 / bits_of<typename From::Element>>
PLUMB_CONSTEXPR ThreadMap coalesced_map() {
  using Leader = std::conditional_t<kSpaceOf<To> == Space::global, To, From>;
  constexpr int kDim = Leader::kContiguous.row > Leader::kContiguous.col ? 0 : 1;
  constexpr int kLines = kDim == 1 ? From::kRows : From::kCols;
  constexpr int kLength = kDim == 1 ? From::kCols : From::kRows;
  constexpr Coordinate kFactors = kDim == 1 ? Coordinate{1, Count} : Coordinate{Count, 1};
  if constexpr (Count == 1 || (ThreadMap::fits_along_rows(kLines, kLength, Threads, Count) &&
                               kProvesRun<From, kDim, Count, kFactors> && kProvesRun<To, kDim, Count, kFactors>)) {
    const ThreadMap map = ThreadMap::along_rows(kLines, kLength, Threads, Count);
    return kDim == 1 ? map : map.transposed();
  } else {
    return coalesced_map<Threads, From, To, Count / 2>();
  }
}

}  // namespace detail

/// How many elements each plain access of `Tile` moves under this map. Assert it where speed depends on it.
template <ThreadMap Map, class Tile>
inline constexpr int access_width = detail::widest_run<Map, std::remove_cvref_t<Tile>>();

/// One thread's values in a tile.
template <ThreadMap Map, class Tile>
class Partition {
 public:
  static constexpr int kValues = Map.values();

  PLUMB_HOST_DEVICE constexpr Partition(const Tile& tile, int thread) : tile_(tile), places_(thread) {}

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Coordinate coordinate(int value) const { return places_[value]; }

  /// Points to the `index`th run of `Count` values. Its type proves that one access can move them all.
  template <int Count = 1>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto at(int index) const {
    static_assert(Count > 0 && access_width<Map, Tile> % Count == 0,
                  "plumb: runs of this many values are not proven contiguous and aligned in this tile; take "
                  "access_width<Map, Tile> at a time, or prove the pointer and strides with dispatch_alignment()");
    return detail::at_multiples<detail::run_factors(Map, Count)>(tile_, places_[index * Count]);
  }

  /// How many values of that run lie inside the tile's edge. They are its first ones.
  template <int Count = 1>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int valid(int index) const {
    const Coordinate first = places_[index * Count];
    if (!contains(tile_, first)) return 0;
    if constexpr (kEdgeFactor % Count == 0) {
      return Count;
    } else {
      const int left = (kDim == 0 ? value_of(tile_.valid_rows()) : value_of(tile_.valid_cols())) - first[kDim];
      return left < Count ? left : Count;
    }
  }

  /// A run whose length divides this is never cut by the edge.
  static constexpr std::int64_t kEdgeFactor =
      detail::run_dim(Map) == 0 ? factor_of<detail::ValidRows<Tile>> : factor_of<detail::ValidCols<Tile>>;

 private:
  static constexpr int kDim = detail::run_dim(Map);

  Tile tile_;
  Coordinates<Map> places_;
};

template <ThreadMap Map, class Tile>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr auto partition(const Tile& tile, int thread) {
  if constexpr (detail::require_tile<Tile>()) {
    static_assert(Map.rows == Tile::kRows && Map.cols == Tile::kCols,
                  "plumb: the thread map and the tile differ in shape; use map.repeated(rows, cols), or tile_of()");
    return Partition<Map, Tile>(tile, thread);
  }
}

}  // namespace plumb
