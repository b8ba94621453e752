// The set-up kernel's spare blocks: see WeightPrefetch.
#pragma once

#include "kernels/groups/sizes.cuh"

namespace plumb::detail {

/// A whole warp finds the group that has rows, after `skipped` others that have. -1 if there is none among the first
/// few hundred. Offsets that are out of order only make it pick another group.
PLUMB_DEVICE int find_busy_group(const Problem& problem, int skipped) {
  constexpr int kPerLane = 8;
  const int lane = ptx::lane_index();
  std::int64_t sizes[kPerLane];
  read_sizes(problem, lane, static_cast<int>(problem.batch), sizes);
  int found = -1;
  int last_end = 0;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const int end = problem.clamp(sizes[i]);
    const int before = __shfl_sync(~0U, lane == 31 ? last_end : end, (lane + 31) % 32);
    const bool busy = end > (problem.groups.has_offsets() ? before : 0);
    const unsigned busy_lanes = __ballot_sync(~0U, busy);
    if (busy && __popc(busy_lanes & ((1U << lane) - 1)) == skipped) found = 32 * i + lane;
    skipped -= __popc(busy_lanes);
    last_end = end;
  }
  return __reduce_max_sync(~0U, found);
}

PLUMB_DEVICE void prefetch_tile(const Problem& problem, const WeightPrefetch& wanted, int tile) {
  constexpr int kRequestBytes = 64;
  constexpr int kThreadsPerRow = 4;
  const auto [skipped, in_group] = PlainDivisor(ceil_div(wanted.rows, kGroupTileM)).divide(tile);
  const int group = find_busy_group(problem, skipped);
  if (group < 0) return;
  const auto thread = static_cast<int>(threadIdx.x);
  const int end = min(wanted.rows, (in_group + 1) * kGroupTileM);
#pragma unroll 1
  for (int row = in_group * kGroupTileM + thread / kThreadsPerRow; row < end;
       row += SetUpGroups::kThreads / kThreadsPerRow) {
    const auto line = wanted.weights.at(group, row);
#pragma unroll 1
    for (int at = thread % kThreadsPerRow * kRequestBytes; at < wanted.bytes; at += kThreadsPerRow * kRequestBytes)
      prefetch(line + at);
  }
}

}  // namespace plumb::detail
