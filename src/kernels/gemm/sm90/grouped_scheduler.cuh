// A block's way through the group table. Finding a work item takes several trips to L2, so one warp does it ahead of
// the others, and passes the items on through a queue in shared memory.
#pragma once

#include <cstddef>
#include <type_traits>

#include "kernels/gemm/params.hpp"
#include "plumb/tile/access.cuh"
#include "plumb/tile/map_update.cuh"
#include "plumb/tile/ring.cuh"

namespace plumb::detail {

struct alignas(16) QueuedWork {
  Output output;
  WorkItem item;
  FeedGeometry feeds[2];
  int group;  ///< -1 after the last item.
  int width;  ///< The group's, even for its last tile: blocks that keep in step find each other's weights in L2.
  int begin;
  bool transposed;
};

struct ScaledQueuedWork : QueuedWork {
  Scaling scalings[2];
  DType types[2];
  bool plain;
};

/// What steers the main loop is in registers; the rest stays in the queue until the item is done.
template <class Queued>
struct GroupedWork : WorkItem {
  const Queued& queued;
};

template <class Queued>
class GroupScheduler {
  static constexpr int kDepth = 3;

 public:
  using Schedule = Pending<GroupTable>;
  using Work = GroupedWork<Queued>;
  static constexpr int kSharedBytes = kDepth * (sizeof(Queued) + 16);

  /// A barrier of the whole block must follow.
  PLUMB_DEVICE GroupScheduler(const Schedule& table, Ptr<std::byte, Space::shared, 16> shared, int worker_threads)
      : table_(table), shared_(shared) {
    if (threadIdx.x != 32) return;  // Thread 0 has the ring's.
#pragma unroll
    for (int slot = 0; slot < kDepth; ++slot) {
      init_barrier(filled(slot), 32);
      init_barrier(emptied(slot), worker_threads);
    }
  }

  PLUMB_DEVICE static int blocks_along_k() { return 1; }

  PLUMB_DEVICE void serve(const GridToken& waited) const {
    const GroupTable& table = table_.open(waited);
    const int lane = ptx::lane_index();
    // Each lane holds one of 32 consecutive entries.
    int window = 0;
    const auto read_entry = [&] { return object_at(table.entries + min(window + lane, table.groups - 1)); };
    GroupEntry entry = read_entry();
    const std::int64_t items = object_at(table.entries + (table.groups - 1)).ends[kTmaWork];

    RingCursor<kDepth> cursor;
    int previous_group = -1;
#pragma unroll 1
    for (std::int64_t index = ptx::cluster_index();; index += ptx::cluster_count()) {
      const int slot = cursor.next;
      wait_for_phase(emptied(slot), cursor.parity ^ 1);
      cursor.advance();
      if (index >= items) {
        if (lane == 0) queued(slot).group = -1;
        return arrive(filled(slot));
      }
      while (!__any_sync(~0U, entry.ends[kTmaWork] > index)) {
        window += 32;
        entry = read_entry();
      }
      const int holder = __ffs(static_cast<int>(__ballot_sync(~0U, entry.ends[kTmaWork] > index))) - 1;
      const int to_end = __shfl_sync(~0U, static_cast<int>(entry.ends[kTmaWork] - index), holder);
      const int group = __shfl_sync(~0U, entry.group, holder);
      publish(table, group, group != previous_group, to_end, queued(slot));
      previous_group = group;
      arrive(filled(slot));
    }
  }

  template <class Body>
  PLUMB_DEVICE void for_each(Body body) const {
    for (RingCursor<kDepth> cursor;; cursor.advance()) {
      wait_for_phase(filled(cursor.next), cursor.parity);
      const Queued& work = queued(cursor.next);
      if (work.group < 0) return;
      body(Work{work.item, work});
      arrive(emptied(cursor.next));
    }
  }

 private:
  /// `to_end` counts the group's items from this one on.
  PLUMB_DEVICE static void publish(const GroupTable& table, int group, bool new_group, int to_end, Queued& work) {
    const int lane = ptx::lane_index();
    const GroupRecord& record = object_at(table.records + group);
    Tiling tiling = record.tiling;
    if (new_group && ptx::elect_one()) {
      // A map's address held another in the call before. The barrier extends these fences to the writers.
      static_cast<void>(acquire_map(table.maps + 2 * group));
      static_cast<void>(acquire_map(table.maps + (2 * group + 1)));
    }
    copy_words(work.output, record.output);
    copy_words(work.feeds, record.feeds);
    if constexpr (std::is_same_v<Queued, ScaledQueuedWork>) {
      copy_words(work.scalings, record.scalings);
      if (lane < 2) work.types[lane] = record.types[lane];
      if (lane == 0) work.plain = record.plain;
    }
    const int splits = std::is_same_v<Queued, QueuedWork> ? tiling.splits : 1;
    // Constants, so that little of the schedule's arithmetic is left.
    tiling = {.m = tiling.m,
              .n = tiling.n,
              .steps = tiling.steps,
              .tile_m = kGroupTileM,
              .tile_n = tiling.tile_n,
              .cluster = {ptx::cluster_size(), 1},
              .across = true};
    const TileSchedule<PlainDivisor> schedule(tiling);
    int index = schedule.items() * splits - to_end, split = 0;
    if (splits > 1) {
      split = index / schedule.items();
      index -= split * schedule.items();
    }
    WorkItem item = schedule.at(index, ptx::cluster_rank());
    if (splits > 1) {
      const int part = ceil_div(item.steps, splits);
      item.first_step = min(split * part, item.steps);
      item.steps = min(part, item.steps - item.first_step);
      item.output.batch = split;
    }
    if (lane == 0) {
      work.item = item;
      work.group = group;
      work.width = tiling.tile_n;
      work.begin = record.begin;
      work.transposed = record.transposed;
    }
  }

  /// By the whole warp.
  template <class T>
  PLUMB_DEVICE static void copy_words(T& to, const T& from) {
    static_assert(sizeof(T) % 4 == 0 && alignof(T) >= 4);
    const auto source = unsafe_assume<std::uint32_t, Space::global>(__cvta_generic_to_global(&from));
    const auto target =
        unsafe_assume<std::uint32_t, Space::shared>(static_cast<std::uint32_t>(__cvta_generic_to_shared(&to)));
#pragma unroll
    for (int first = 0; first < int{sizeof(T) / 4}; first += 32) {
      if (const int word = first + ptx::lane_index(); word < int{sizeof(T) / 4})
        object_at(target + word) = object_at(source + word);
    }
  }

  [[nodiscard]] PLUMB_DEVICE Mbarrier filled(int slot) const { return shared_.as<std::uint64_t>() + slot; }
  [[nodiscard]] PLUMB_DEVICE Mbarrier emptied(int slot) const { return filled(kDepth + slot); }
  [[nodiscard]] PLUMB_DEVICE Queued& queued(int slot) const {
    return object_at((shared_ + Constant<16 * kDepth>{}).template as<Queued>() + slot);
  }

  const Schedule& table_;
  Ptr<std::byte, Space::shared, 16> shared_;
};

}  // namespace plumb::detail
