// The producer's side of the grouped kernels.
#pragma once

#include "kernels/gemm/sm90/fp4_stages.cuh"
#include "kernels/gemm/sm90/fp8_stages.cuh"
#include "kernels/gemm/sm90/grouped_scheduler.cuh"

namespace plumb::detail {

/// The boxes of K-major weights whose tile has bands from either half.
template <class T, int Tile, int Rows>
class BandBoxes {
 public:
  PLUMB_DEVICE BandBoxes(const Pending<FeedMapOf<T>>& map, RowBands bands, Eviction eviction)
      : map_(map), bands_(bands), eviction_(eviction) {}

  [[nodiscard]] PLUMB_DEVICE static StepCursor start(Origin origin, int step) {
    return {0, origin.first.value(), step};
  }
  [[nodiscard]] PLUMB_DEVICE static int bytes() { return Tile * 128; }
  [[nodiscard]] PLUMB_DEVICE Eviction eviction() const { return eviction_; }

  template <class Visit>
  PLUMB_DEVICE void for_each(const StepCursor& at, Visit visit) const {
#pragma unroll
    for (int band = 0; band < Tile / Rows; ++band) {
      visit(map_, band * Constant<Rows * 64>{},
            Tuple{0, bands_.row<Rows>(at.row, band), at.step * Constant<128 / sizeof(T)>{}});
    }
  }

 private:
  const Pending<FeedMapOf<T>>& map_;
  RowBands bands_;
  Eviction eviction_;
};

template <class T>
PLUMB_DEVICE const Pending<FeedMapOf<T>>& group_map(const GroupedFeeds& feeds, int group, int operand) {
  return object_at((feeds.table.open(grid_wait()).maps + (2 * group + operand)).as<Pending<FeedMapOf<T>>>());
}

/// For two operands of one type.
template <class T, bool MayGate, bool WeightsAsA = true>
struct GroupedLoader {
  static constexpr int kWarpWriters = sizeof(T) == 1 ? 1 : 0;
  static constexpr int kWriters = 2 + kWarpWriters;

  /// Nothing is known before the grid wait.
  PLUMB_DEVICE static void prefetch(const GroupedFeeds& /*feeds*/, int /*writer*/,
                                    const Pending<GroupTable>& /*table*/) {}

  template <class Work, class Stages, class StageRing>
  PLUMB_DEVICE static void load(const GroupedFeeds& feeds, int writer, const Work& work, Stages stages,
                                StageRing& ring) {
    const auto& map = group_map<T>(feeds, work.queued.group, writer);
    const FeedGeometry geometry = work.queued.feeds[writer];
    const Share share = share_of(feeds.cluster, writer == 0);
    if (MayGate && writer == (WeightsAsA ? 0 : 1) && feeds.bands.up_gap != 0) {
      using Boxes = BandBoxes<T, WeightsAsA ? kGroupTileM : kWidestGroupTile, WeightsAsA ? RowBands::kRows : kFp8Block>;
      return load_steps(Boxes(map, feeds.bands, geometry.eviction), WeightsAsA, share, work, stages, ring);
    }
    load_steps(StripBoxes<T>(map, geometry, share), writer == 0, share, work, stages, ring);
  }

  template <class Work, class Stages, class StageRing>
  PLUMB_DEVICE static void load_as_warp(const GroupedFeeds& feeds, const Work& work, Stages stages, StageRing& ring) {
    const RowBands bands = MayGate ? feeds.bands : RowBands{};
    load_scales(work.queued.scalings[0], work.queued.scalings[1], WeightsAsA ? Promotion::by_element : feeds.promotion,
                WeightsAsA ? TileBands{.rows = bands} : TileBands{.cols = bands}, work, stages, ring);
  }
};

template <int TileN, int StepK>
struct GroupedFp4Loader {
  static constexpr int kWarpWriters = 0;
  static constexpr int kWriters = 2;

  PLUMB_DEVICE static void prefetch(const GroupedFp4Feeds<StepK>& feeds, int writer,
                                    const Pending<GroupTable>& /*table*/) {
    if (writer == 0) return prefetch_map(feeds.weights.codes);
    prefetch_map(feeds.weights.scales);
  }

  template <class Work, class Stages, class StageRing>
  PLUMB_DEVICE static void load(const GroupedFp4Feeds<StepK>& feeds, int writer, const Work& work, Stages stages,
                                StageRing& ring) {
    const Share share = share_of(feeds.groups.cluster, writer == 0);
    if (writer == 0) {
      const CodeBoxes<kGroupTileM, StepK> boxes(
          feeds.weights, feeds.groups.bands, {work.queued.group, static_cast<int>(work.queued.scalings[0].first_row)});
      return load_steps(boxes, true, share, work, stages, ring);
    }
    const DeepBoxes<TileN, StepK> boxes(group_map<Half>(feeds.groups, work.queued.group, 1), work.queued.feeds[1],
                                        share);
    load_steps(boxes, false, share, work, stages, ring);
  }
};

}  // namespace plumb::detail
