// TMA copies. Coordinates are outermost first, like a view's.
#pragma once

#include <cstdint>
#include <utility>

#include "plumb/ptx/tma.cuh"
#include "plumb/tile/pending.hpp"
#include "plumb/tile/ring.cuh"
#include "plumb/tile/tensor_map.hpp"

namespace plumb {

struct LoadOptions {
  std::uint16_t multicast = 0;  ///< The blocks of the cluster that receive the box, one bit each; 0 for this block.
  std::uint64_t l2_policy = ptx::l2_evict_normal();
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
  return [&]<std::size_t... Dim>(std::index_sequence<Dim...>) {
    return TmaCoordinates<Rank>{{static_cast<int>(value_of(get<Rank - 1 - Dim>(origin)))...}};
  }(std::make_index_sequence<Rank>{});
}

}  // namespace detail

/// Warms the descriptor cache. A map in the parameters is not global data, so this may precede the grid wait.
template <class Tile, int Rank, MapUse Use>
PLUMB_DEVICE void prefetch_map(const Pending<TensorMap<Tile, Rank, Use>>& map) {
  ptx::prefetch_tensormap(&detail::GridAccess::unopened(map));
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

}  // namespace plumb
