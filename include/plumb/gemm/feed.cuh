// The producer's side of a feed. One thread needs about 100 cycles for each box that it issues, so the boxes of a
// stage are divided among several writers, each in a warp of its own.
#pragma once

#include <cstdint>
#include <type_traits>

#include "plumb/gemm/dense_schedule.hpp"
#include "plumb/gemm/feed.hpp"
#include "plumb/tile/pdl.cuh"
#include "plumb/tile/tma.cuh"

namespace plumb::detail {

using StagePtr = Ptr<Half, Space::shared, 1024>;

/// A stage holds A's tile and then B's.
template <int ElementsA, int ElementsB>
struct StageLayout {
  static constexpr int kElementsA = ElementsA;
  static constexpr int kBytes = 2 * (ElementsA + ElementsB);

  Ptr<std::byte, Space::shared, 1024> stages;

  [[nodiscard]] PLUMB_DEVICE StagePtr a(int stage) const {
    return (stages + stage * Constant<kBytes>{}).template as<Half>();
  }
  [[nodiscard]] PLUMB_DEVICE StagePtr b(int stage) const { return a(stage) + Constant<ElementsA>{}; }
};

/// This block's part in loading an operand's tile.
struct Share {
  int part, parts;
  std::uint16_t multicast;
};

/// A cluster is at most a pair.
PLUMB_DEVICE Share share_of(ClusterShape cluster, bool operand_a) {
  if ((operand_a ? cluster.n : cluster.m) == 1) return {0, 1, 0};
  return {ptx::cluster_rank(), 2, 0b11};
}

PLUMB_DEVICE std::uint64_t l2_policy(Eviction eviction) {
  return eviction == Eviction::first ? ptx::l2_evict_first() : ptx::l2_default_policy();
}

PLUMB_DEVICE Origin origin_of(const WorkItem& work, bool is_a) {
  const Origin a = work.a;
  const Origin b = work.b;
  return {is_a ? a.batch : b.batch, (is_a ? 1 : 0) * a.first + (is_a ? 0 : 1) * b.first};
}

/// Where an operand's tile lies in its view, as the steps go by. `along` counts as kFeedLine does.
template <class T>
struct Cursor {
  int batch;
  Multiple<8> line, along;
  Multiple<8> line_step, along_step;

  PLUMB_DEVICE Cursor(Major major, Origin origin, int batch_mask, int first_step) : batch(origin.batch & batch_mask) {
    constexpr Constant<kFeedLine<T>> kTileK;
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
template <class T>
class StripBoxes {
 public:
  PLUMB_DEVICE StripBoxes(const Pending<FeedMapOf<T>>& map, FeedGeometry geometry, Share share)
      : map_(map), geometry_(geometry), first_line_(share.part * geometry.box_rows) {}

  [[nodiscard]] PLUMB_DEVICE Cursor<T> start(Origin origin, int step) const {
    return {geometry_.major, origin, geometry_.batch_mask, step};
  }
  [[nodiscard]] PLUMB_DEVICE int bytes() const { return geometry_.bytes; }
  [[nodiscard]] PLUMB_DEVICE Eviction eviction() const { return geometry_.eviction; }

  /// Calls `visit(map, offset in the tile, coordinates)`. The offset counts pairs of bytes.
  template <class Visit>
  PLUMB_DEVICE void for_each(const Cursor<T>& at, Visit visit) const {
    int strip = 0;
#pragma unroll 1
    do {
      const auto across = strip * Constant<kFeedLine<T>>{};
      visit(map_, (across + first_line_) * Constant<64>{},
            Tuple{at.batch, at.line + first_line_, (at.along + across) * Constant<(sizeof(T) == 1 ? 2 : 1)>{}});
    } while (++strip < geometry_.strips);
  }

 private:
  const Pending<FeedMapOf<T>>& map_;
  FeedGeometry geometry_;
  Multiple<8> first_line_;
};

/// The same for one of the two writers of a shifted operand.
template <int TileM, Major Contiguous>
class ClassBoxes {
  using Shifted = ShiftedFeed<TileM, Contiguous>;

 public:
  PLUMB_DEVICE ClassBoxes(const Shifted& feed, Share share, int writer)
      : feed_(feed), first_class_(4 * writer + 2 * share.part), shared_(share.parts > 1) {}

  [[nodiscard]] PLUMB_DEVICE Cursor<Half> start(Origin origin, int step) const {
    return {Contiguous, origin, feed_.batch_mask, step};
  }
  [[nodiscard]] PLUMB_DEVICE static int bytes() { return Shifted::kBytes / 2; }
  [[nodiscard]] PLUMB_DEVICE Eviction eviction() const { return feed_.eviction; }

  template <class Visit>
  PLUMB_DEVICE void for_each(const Cursor<Half>& at, Visit visit) const {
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

/// One writer's loads for every step of a tile. Waiting for the grid in each step costs nothing, and leaves all of the
/// set-up before the first wait; ptxas would lift one that stood before the loop.
template <class Boxes, class Stages, class StageRing>
PLUMB_DEVICE void load_steps(const Boxes& boxes, bool is_a, Share share, const WorkItem& work, Stages stages,
                             StageRing& ring) {
  const LoadOptions options{share.multicast, l2_policy(boxes.eviction())};
  auto at = boxes.start(origin_of(work, is_a), work.first_step);
  const auto tile = (is_a ? 0 : 1) * Constant<Stages::kElementsA>{};
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step, at.advance()) {
    const auto filling = ring.acquire(boxes.bytes());
    const GridToken waited = grid_wait();
    boxes.for_each(at, [&]<class Box>(const Pending<TensorMap<Box, 3>>& map, auto offset, auto origin) {
      tma_load_box((stages.a(filling.stage) + tile + offset).template as<typename Box::Element>(), map.open(waited),
                   origin, filling.barrier, options);
    });
  }
}

/// May precede the grid wait. Fetches a writer's maps, and asks L2 for the start of its first tile. The blocks that
/// will read the same boxes take turns, since repeated requests would only delay the real loads.
template <class Boxes>
PLUMB_DEVICE void prefetch_boxes(const Boxes& boxes, bool is_a, int steps, const DenseSchedule& schedule) {
  boxes.for_each(boxes.start({}, 0), [](const auto& map, auto /*offset*/, auto /*origin*/) { prefetch_map(map); });
  if (steps == 0) return;
  const WorkItem work = schedule.at(ptx::cluster_index(), ptx::cluster_rank());
  const Tiling& tiling = schedule.tiling();
  const int unit = is_a ? tiling.tile_n * tiling.cluster.n : tiling.tile_m * tiling.cluster.m;
  const int end = (is_a ? tiling.n : tiling.m) + unit - 1;
  const int turns = end / unit;
#pragma unroll 1
  for (int step = origin_of(work, !is_a).first.value() / unit; step < min(steps, work.steps); step += turns) {
    boxes.for_each(boxes.start(origin_of(work, is_a), work.first_step + step),
                   [](const auto& map, auto /*offset*/, auto origin) { prefetch_box(map, origin); });
  }
}

/// The producer's half of a math step.
template <class FeedA, class Stages, class T = Half>
struct FeedLoader {
  using Params = Feeds<FeedA, T>;
  static_assert(offsetof(Params, a) % 64 == 0 && offsetof(Params, b) % 64 == 0);
  static constexpr int kWriters = std::is_same_v<FeedA, FeedOf<T>> ? 2 : 3;
  static constexpr int kWarpWriters = 0;

  /// At the kernel's very start, since the first loads would wait for these.
  PLUMB_DEVICE static void prefetch_maps(const Params& feeds) {
    if constexpr (kWriters == 2) prefetch_map(feeds.a.map);
    prefetch_map(feeds.b.map);
  }

  PLUMB_DEVICE static void prefetch(const Params& feeds, int writer, const DenseSchedule& schedule) {
    const int operand = writer < kWriters - 1 ? 0 : 1;
    if (feeds.first_at_edge[operand] != kNoEdge) prefetch_map(feeds.edges[operand].map);
    with_boxes(feeds, writer, {}, [&](const auto& boxes, bool is_a, Share /*share*/) {
      prefetch_boxes(boxes, is_a, feeds.prefetch_steps, schedule);
    });
  }

  template <class StageRing>
  PLUMB_DEVICE static void load(const Params& feeds, int writer, const WorkItem& work, Stages stages, StageRing& ring) {
    with_boxes(feeds, writer, work,
               [&](const auto& boxes, bool is_a, Share share) { load_steps(boxes, is_a, share, work, stages, ring); });
  }

 private:
  /// The last writer takes B.
  template <class Body>
  PLUMB_DEVICE static void with_boxes(const Params& feeds, int writer, const WorkItem& work, Body body) {
    const bool is_a = writer < kWriters - 1;
    const Share share = share_of(feeds.cluster, is_a);
    const auto in_strips = [&](const FeedOf<T>& whole) PLUMB_INLINE_LAMBDA {
      const bool at_edge = origin_of(work, is_a).first.value() >= feeds.first_at_edge[is_a ? 0 : 1];
      const FeedOf<T>& feed = at_edge ? feeds.edges[is_a ? 0 : 1] : whole;
      body(StripBoxes<T>(feed.map, feed.geometry, share), is_a, share);
    };
    if constexpr (std::is_same_v<FeedA, FeedOf<T>>) {
      in_strips(is_a ? feeds.a : feeds.b);
    } else if (is_a) {
      body(ClassBoxes(feeds.a, share, writer), is_a, share);
    } else {
      in_strips(feeds.b);
    }
  }
};

}  // namespace plumb::detail
