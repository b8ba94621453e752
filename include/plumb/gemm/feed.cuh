// The producer's side of a feed. One thread needs about 100 cycles for each box that it issues, so the boxes of a
// stage are divided among several writers, each in a warp of its own.
#pragma once

#include <cstdint>
#include <type_traits>

#include "plumb/gemm/feed.hpp"
#include "plumb/tile/tma.cuh"

namespace plumb::detail {

using StagePtr = Ptr<Half, Space::shared, 1024>;

/// A stage holds A's tile and then B's.
template <int ElementsA, int ElementsB>
struct StageLayout {
  static constexpr int kElementsA = ElementsA;
  static constexpr int kBytes = 2 * (ElementsA + ElementsB);

  Ptr<std::byte, Space::shared, 1024> stages;

  [[nodiscard]] PLUMB_DEVICE StagePtr a(int stage) const { return (stages + stage * Constant<kBytes>{}).template as<Half>(); }
  [[nodiscard]] PLUMB_DEVICE StagePtr b(int stage) const { return a(stage) + Constant<ElementsA>{}; }
};

/// This block's part in loading an operand's tile.
struct Share {
  int part, parts;
  std::uint16_t multicast;
};

PLUMB_DEVICE Share share_of(ClusterShape cluster, bool operand_a) {
  const int row = cluster.row_of(ptx::cluster_rank());
  const int col = cluster.col_of(ptx::cluster_rank());
  const int parts = operand_a ? cluster.n : cluster.m;
  const int sharers = operand_a ? (1 | 1 << cluster.m) << row : 3 << 2 * col;
  return {operand_a ? col : row, parts, static_cast<std::uint16_t>(parts > 1 ? sharers : 0)};
}

PLUMB_DEVICE std::uint64_t l2_policy(Eviction eviction) {
  return eviction == Eviction::first ? ptx::l2_evict_first() : ptx::l2_default_policy();
}

/// Where an operand's tile lies in its view, as the steps go by.
struct Cursor {
  int batch;
  Multiple<8> line, along;
  Multiple<8> line_step, along_step;

  PLUMB_DEVICE Cursor(Major major, Origin origin, int batch_mask, int first_step) : batch(origin.batch & batch_mask) {
    constexpr Constant<HopperConfig::kTileK> kTileK;
    const int along_k = major == Major::k ? 1 : 0;
    along_step = along_k * kTileK;
    line_step = (1 - along_k) * kTileK;
    line = along_k * origin.first + first_step * line_step;
    along = (1 - along_k) * origin.first + first_step * along_step;
  }

  PLUMB_DEVICE void advance() {
    line = line + line_step;
    along = along + along_step;
  }
};

/// The boxes that one writer loads into each stage.
class StripBoxes {
 public:
  PLUMB_DEVICE StripBoxes(const Feed& feed, Share share) : feed_(feed), first_line_(share.part * feed.box_rows) {}

  [[nodiscard]] PLUMB_DEVICE Cursor start(Origin origin, int step) const { return {feed_.major, origin, feed_.batch_mask, step}; }
  [[nodiscard]] PLUMB_DEVICE int bytes() const { return feed_.bytes; }

  /// Calls `visit(map, offset in the tile, coordinates)`.
  template <class Visit>
  PLUMB_DEVICE void for_each(const Cursor& at, Visit visit) const {
    int strip = 0;
#pragma unroll 1
    do {
      const auto across = strip * Constant<64>{};
      visit(feed_.map, (across + first_line_) * Constant<64>{}, Tuple{at.batch, at.line + first_line_, at.along + across});
    } while (++strip < feed_.strips);
  }

 private:
  const Feed& feed_;
  Multiple<8> first_line_;
};

/// The same for one of the two writers of a shifted operand.
template <int TileM, Major Contiguous>
class ClassBoxes {
  using Shifted = ShiftedFeed<TileM, Contiguous>;

 public:
  PLUMB_DEVICE ClassBoxes(const Shifted& feed, Share share, int writer)
      : feed_(feed), first_class_(4 * writer + 2 * share.part), shared_(share.parts > 1) {}

  [[nodiscard]] PLUMB_DEVICE Cursor start(Origin origin, int step) const { return {Contiguous, origin, feed_.batch_mask, step}; }
  [[nodiscard]] PLUMB_DEVICE static int bytes() { return Shifted::kBytes / 2; }

  template <class Visit>
  PLUMB_DEVICE void for_each(const Cursor& at, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i == 2 && shared_) break;
      const int c = first_class_ + i;
      visit(feed_.maps[c], c * Constant<Shifted::Box::kElements>{}, Tuple{at.batch, at.line.value() >> 3, at.along});
    }
  }

 private:
  const Shifted& feed_;
  int first_class_;
  bool shared_;
};

/// The producer's half of a math step.
template <class FeedA, class Stages>
struct FeedLoader {
  static_assert(offsetof(Feeds<FeedA>, a) % 64 == 0 && offsetof(Feeds<FeedA>, b) % 64 == 0);
  static constexpr int kWriters = std::is_same_v<FeedA, Feed> ? 2 : 3;

  /// May precede the grid wait. Fetches the writer's maps, and asks L2 for the first steps of its first tile.
  PLUMB_DEVICE static void warm(const Feeds<FeedA>& feeds, int writer, const WorkItem& work, int steps) {
    with_boxes(feeds, writer, [&](const auto& boxes, bool is_a, LoadOptions /*options*/) {
      Cursor at = boxes.start(is_a ? work.a : work.b, work.first_step);
      boxes.for_each(at, [](const auto& map, auto /*offset*/, auto /*origin*/) { prefetch_map(map); });
#pragma unroll 1
      for (int step = 0; step < min(steps, work.steps); ++step, at.advance()) {
        boxes.for_each(at, [](const auto& map, auto /*offset*/, auto origin) { warm_l2(map, origin); });
      }
    });
  }

  template <class StageRing>
  PLUMB_DEVICE static void load(const Feeds<FeedA>& feeds, const GridToken& waited, int writer, const WorkItem& work,
                                Stages stages, StageRing& ring) {
    with_boxes(feeds, writer, [&](const auto& boxes, bool is_a, LoadOptions options) {
      Cursor at = boxes.start(is_a ? work.a : work.b, work.first_step);
      const auto tile = (is_a ? 0 : 1) * Constant<Stages::kElementsA>{};
#pragma unroll 1
      for (int step = 0; step < work.steps; ++step, at.advance()) {
        const auto filling = ring.acquire(boxes.bytes());
        boxes.for_each(at, [&](const auto& map, auto offset, auto origin) {
          tma_load_box(stages.a(filling.stage) + tile + offset, map.open(waited), origin, filling.barrier, options);
        });
      }
    });
  }

 private:
  /// The last writer takes B.
  template <class Body>
  PLUMB_DEVICE static void with_boxes(const Feeds<FeedA>& feeds, int writer, Body body) {
    const bool is_a = writer < kWriters - 1;
    const Share share = share_of(feeds.cluster, is_a);
    const LoadOptions options{share.multicast, l2_policy(is_a ? feeds.a.eviction : feeds.b.eviction)};
    if constexpr (std::is_same_v<FeedA, Feed>) {
      body(StripBoxes(is_a ? feeds.a : feeds.b, share), is_a, options);
    } else if (is_a) {
      body(ClassBoxes(feeds.a, share, writer), is_a, options);
    } else {
      body(StripBoxes(feeds.b, share), is_a, options);
    }
  }
};

}  // namespace plumb::detail
