// TMA copies. Coordinates are outermost first, like a view's.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "plumb/ptx/local_tma.cuh"
#include "plumb/ptx/tma.cuh"
#include "plumb/tile/pending.hpp"
#include "plumb/tile/ring.cuh"
#include "plumb/tile/team.cuh"
#include "plumb/tile/tensor_map.hpp"

namespace plumb {

struct LoadOptions {
  std::uint16_t multicast = 0;  ///< The blocks of the cluster that receive the box, one bit each; 0 for this block.
  std::uint64_t l2_policy = ptx::l2_default_policy();
};

namespace detail {

template <int Rank>
struct TmaCoordinates {
  int innermost_first[Rank];
};

template <class Tile, int Rank, int AlignBits, class... Index>
PLUMB_DEVICE TmaCoordinates<Rank> tma_coordinates(const Tuple<Index...>& origin) {
  static_assert(sizeof...(Index) == Rank, "plumb: a TMA copy takes one coordinate for each dimension of its map");
  static_assert(factor_of<decltype(get<Rank - 1>(origin))> * bits_of<typename Tile::Element> % 128 == 0,
                "plumb: a TMA box must start on 16 bytes, so its last coordinate must be a proven multiple of that; "
                "build it from constants, as in index * constant<64>");
  static_assert(AlignBits >= 8 * Tile::kAlign,
                "plumb: a TMA box's shared address must be proven to have the alignment Tile::kAlign");
  constexpr int kPacked = kPackedPerByte<typename Tile::Element>;
  return [&]<std::size_t... Dim>(std::index_sequence<Dim...>) {
    return TmaCoordinates<Rank>{
        {static_cast<int>(value_of(get<Rank - 1 - Dim>(origin)) / (Dim == 0 ? kPacked : 1))...}};
  }(std::make_index_sequence<Rank>{});
}

template <class Map>
struct MapTraits {
  static constexpr bool kIsMap = false;
};
template <class MapTile, int Rank, MapUse Use>
struct MapTraits<TensorMap<MapTile, Rank, Use>> {
  static constexpr bool kIsMap = true;
  static constexpr int kRank = Rank;
  static constexpr MapUse kUse = Use;
  using Tile = MapTile;
};

template <class Map, class Tile, MapUse Use>
PLUMB_DEVICE constexpr bool require_map() {
  if constexpr (require_opened<Map>()) {
    static_assert(MapTraits<Map>::kIsMap,
                  "plumb: this needs a TensorMap; one in global memory comes from acquire_map() or rewrite_map()");
    static_assert(MapTraits<Map>::kUse == Use,
                  "plumb: this tensor map is for the other direction; loads need make_load_map, stores make_store_map");
    static_assert(std::is_same_v<typename MapTraits<Map>::Tile, Tile>,
                  "plumb: this tensor map was made for another type of tile; make it with this tile's type");
  }
  return MapTraits<Map>::kIsMap;
}

/// Calls `move(shared address, origin)` for each strip of a tile.
template <class Tile, class... Index, class Move>
PLUMB_DEVICE void for_each_box(const Tile& tile, const Tuple<Index...>& origin, Move move) {
  [&]<std::size_t... Outer>(std::index_sequence<Outer...>) {
#pragma unroll
    for (int strip = 0; strip < Tile::kStrips; ++strip) {
      constexpr int kStep = Tile::kStrips > 1 ? Tile::kStripCols : 0;
      move(tile.data() + strip * Constant<Tile::kRows * kStep>{},
           Tuple{get<Outer>(origin)..., get<sizeof...(Outer)>(origin) + strip * Constant<kStep>{}});
    }
  }(std::make_index_sequence<sizeof...(Index) - 1>{});
}

}  // namespace detail

/// Fetches a map into its cache. A map in the parameters is not global data, so this may precede the grid wait.
template <class Tile, int Rank, MapUse Use>
PLUMB_DEVICE void prefetch_map(const Pending<TensorMap<Tile, Rank, Use>>& map) {
  ptx::prefetch_tensormap(&detail::GridAccess::unopened(map));
}

/// Asks L2 to fetch a box. No value reaches the block and L2 is coherent, so this too may precede the grid wait.
template <class Tile, int Rank, class... Index>
PLUMB_DEVICE void prefetch_box(const Pending<TensorMap<Tile, Rank>>& map, const Tuple<Index...>& origin) {
  const auto at = detail::tma_coordinates<Tile, Rank, 8 * Tile::kAlign>(origin);
  ptx::tma_prefetch(&detail::GridAccess::unopened(map), at.innermost_first);
}

/// One thread starts the load of one box, which completes on `barrier`.
template <class Tile, int Rank, int AlignBits, class... Index>
PLUMB_DEVICE void tma_load_box(BitPtr<typename Tile::Element, Space::shared, AlignBits> to,
                               const TensorMap<Tile, Rank, MapUse::load>& map, const Tuple<Index...>& origin,
                               Mbarrier barrier, LoadOptions options = {}) {
  const auto at = detail::tma_coordinates<Tile, Rank, AlignBits>(origin);
  if (options.multicast == 0) {
    ptx::tma_load(to.address(), &map, at.innermost_first, barrier.address(), options.l2_policy);
  } else {
    ptx::tma_load_multicast(to.address(), &map, at.innermost_first, barrier.address(), options.l2_policy,
                            options.multicast);
  }
}

/// One thread starts the load of a whole tile, whose Tile::kBytes complete on `barrier`.
template <class Tile, class Map, class... Index>
PLUMB_DEVICE void tma_load(const Tile& to, const Map& map, const Tuple<Index...>& origin, Mbarrier barrier,
                           LoadOptions options = {}) {
  if constexpr (detail::require_map<Map, Tile, MapUse::load>()) {
    detail::for_each_box(to, origin, [&](auto box, auto at) { tma_load_box(box, map, at, barrier, options); });
  }
}

/// tma_load() for a tile of one box that no other block receives. SM120 runs only this form without a call.
template <class Tile, class... Index>
PLUMB_DEVICE void tma_load_local(const Tile& to, const TensorMap<Tile, 3>& map, const Tuple<Index...>& origin,
                                 Mbarrier barrier) {
  static_assert(Tile::kStrips == 1, "plumb: tma_load_local moves a tile of one strip; use tma_load for a wider one");
  const auto at = detail::tma_coordinates<Tile, 3, 8 * Tile::kAlign>(origin);
  ptx::tma_load_local(to.data().address(), &map, at.innermost_first, barrier.address());
}

/// One thread starts the copy of `count` consecutive elements, once the writers of `from` have run a proxy fence.
template <class T, int ToBits, int FromBits, Integer Count>
PLUMB_DEVICE void bulk_store(BitPtr<T, Space::global, ToBits> to, BitPtr<T, Space::shared, FromBits> from,
                             Count count) {
  static_assert(detail::gcd(detail::gcd(ToBits, FromBits), factor_of<Count> * bits_of<T>) % 128 == 0,
                "plumb: a bulk copy needs two pointers and a length that are proven multiples of 16 bytes");
  ptx::bulk_store(to.address(), from.address(), value_of(count) * int{sizeof(T)});
}

/// The whole team that wrote the tile calls this, so the fence and the barrier cannot be forgotten.
template <class Map, class Tile, class... Index>
PLUMB_DEVICE void tma_store(const Map& map, const Tuple<Index...>& origin, const Tile& from, Team writers) {
  if constexpr (detail::require_map<Map, Tile, MapUse::store>()) {
    writers.publish();
    if (!writers.is_leader()) return;
    detail::for_each_box(from, origin, [&](auto box, auto at) {
      const auto place = detail::tma_coordinates<Tile, detail::MapTraits<Map>::kRank, decltype(box)::kAlignBits>(at);
      ptx::tma_store(&map, place.innermost_first, box.address());
    });
    ptx::bulk_commit();
  }
}

/// The whole team calls this before it writes such a tile again, and before it exits. All but its latest `InFlight`
/// stores have then read their tiles.
template <int InFlight = 0>
PLUMB_DEVICE void wait_for_stores(Team writers) {
  if (writers.is_leader()) ptx::bulk_wait_read<InFlight>();
  writers.sync();
}

}  // namespace plumb
