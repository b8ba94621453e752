// The producer's side of a feed: the TMA loads of one operand into one stage.
#pragma once

#include <cstdint>

#include "plumb/gemm/feed.hpp"
#include "plumb/tile/tma.cuh"

namespace plumb::detail {

using StagePtr = Ptr<Half, Space::shared, 1024>;

/// This block's part in loading an operand's tile.
struct Share {
  int part, parts;
  LoadOptions options;
};

PLUMB_DEVICE std::uint64_t l2_policy(Eviction eviction) {
  if (eviction == Eviction::first) return ptx::l2_evict_first();
  return eviction == Eviction::last ? ptx::l2_evict_last() : ptx::l2_evict_normal();
}

PLUMB_DEVICE Share share_of_a(ClusterShape cluster, Eviction eviction) {
  const int rank = ptx::cluster_rank();
  const int same_row = (1 | 1 << cluster.m) << cluster.row_of(rank);
  return {
      cluster.col_of(rank), cluster.n, {static_cast<std::uint16_t>(cluster.n > 1 ? same_row : 0), l2_policy(eviction)}};
}

PLUMB_DEVICE Share share_of_b(ClusterShape cluster, Eviction eviction) {
  const int rank = ptx::cluster_rank();
  const int same_col = 3 << 2 * cluster.col_of(rank);
  return {
      cluster.row_of(rank), cluster.m, {static_cast<std::uint16_t>(cluster.m > 1 ? same_col : 0), l2_policy(eviction)}};
}

PLUMB_DEVICE void prefetch_maps(const Feed& feed) { prefetch_map(feed.map); }

template <int TileM, Major Contiguous>
PLUMB_DEVICE void prefetch_maps(const ShiftedFeed<TileM, Contiguous>& feed) {
#pragma unroll
  for (const auto& map : feed.maps) prefetch_map(map);
}

PLUMB_DEVICE void load_tile(const Feed& feed, const GridToken& waited, const Share& share, StagePtr to, Origin origin,
                            Multiple<8> k, Mbarrier barrier) {
  const auto& map = feed.map.open(waited);
  const int batch = origin.batch & feed.batch_mask;
  const auto line = share.part * feed.box_rows;
  if (feed.major == Major::k) {
    tma_load_box(to + line * Constant<64>{}, map, Tuple{batch, origin.first + line, k}, barrier, share.options);
    return;
  }
#pragma unroll 1
  for (int strip = 0; strip < feed.strips; ++strip) {
    const auto across = strip * Constant<64>{};
    tma_load_box(to + (across + line) * Constant<64>{}, map, Tuple{batch, k + line, origin.first + across}, barrier,
                 share.options);
  }
}

template <int TileM, Major Contiguous>
PLUMB_DEVICE void load_tile(const ShiftedFeed<TileM, Contiguous>& feed, const GridToken& waited, const Share& share,
                            StagePtr to, Origin origin, Multiple<8> k, Mbarrier barrier) {
  using Shifted = ShiftedFeed<TileM, Contiguous>;
  const Multiple<8> line = Contiguous == Major::k ? origin.first : k;
  const Multiple<8> along = Contiguous == Major::k ? k : origin.first;
  const Tuple at{origin.batch & feed.batch_mask, line.value() >> 3, along};
#pragma unroll 1
  for (int c = share.part; c < Shifted::kClasses; c += share.parts) {
    tma_load_box(to + c * Constant<Shifted::Box::kElements>{}, feed.maps[c].open(waited), at, barrier, share.options);
  }
}

/// A stage holds A's tile and then B's.
template <int ElementsA, int ElementsB>
struct StageLayout {
  static constexpr int kBytes = 2 * (ElementsA + ElementsB);

  Ptr<std::byte, Space::shared, 1024> stages;

  [[nodiscard]] PLUMB_DEVICE StagePtr a(int stage) const {
    return (stages + stage * Constant<kBytes>{}).template as<Half>();
  }
  [[nodiscard]] PLUMB_DEVICE StagePtr b(int stage) const { return a(stage) + Constant<ElementsA>{}; }
};

/// The producer thread's half of a math step.
template <class FeedA, class Stages>
class FeedLoader {
  static_assert(offsetof(Feeds<FeedA>, a) % 64 == 0 && offsetof(Feeds<FeedA>, b) % 64 == 0);

 public:
  PLUMB_DEVICE static void prefetch(const Feeds<FeedA>& feeds) {
    prefetch_maps(feeds.a);
    prefetch_maps(feeds.b);
  }

  PLUMB_DEVICE FeedLoader(const Feeds<FeedA>& feeds, const GridToken& waited, Stages stages)
      : feeds_(feeds),
        waited_(waited),
        stages_(stages),
        share_a_(share_of_a(feeds.cluster, feeds.a.eviction)),
        share_b_(share_of_b(feeds.cluster, feeds.b.eviction)) {}

  template <class StageRing>
  PLUMB_DEVICE void load(StageRing& ring, const WorkItem& work, int step) const {
    const auto k = (work.first_step + step) * Constant<HopperConfig::kTileK>{};
    const auto [stage, barrier] = ring.acquire(feeds_.a.bytes + feeds_.b.bytes);
    load_tile(feeds_.a, waited_, share_a_, stages_.a(stage), work.a, k, barrier);
    load_tile(feeds_.b, waited_, share_b_, stages_.b(stage), work.b, k, barrier);
  }

 private:
  const Feeds<FeedA>& feeds_;
  const GridToken& waited_;
  Stages stages_;
  Share share_a_, share_b_;
};

}  // namespace plumb::detail
