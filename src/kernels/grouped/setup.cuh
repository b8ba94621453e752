// Turns offsets, counts or a list into the group table. Block 0 orders the groups while the others describe them.
#pragma once

#include "kernels/grouped/table.hpp"
#include "kernels/lines_view.hpp"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"
#include "plumb/tile/map_update.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {

/// Group `index`'s offset or count, as given. The tail ends with the axis.
PLUMB_DEVICE std::int64_t given_size(const GroupedProblem& problem, int index) {
  if (index >= problem.whole.batch) return problem.axis();
  if (problem.index_bytes == 4) return object_at(unsafe_assume<std::int32_t, Space::global>(problem.data) + index);
  return object_at(unsafe_assume<std::int64_t, Space::global>(problem.data) + index);
}

/// A whole warp finds the largest of the clamped offsets `first` to `end - 1`, and of `floor`.
PLUMB_DEVICE int largest_offset(const GroupedProblem& problem, int first, int end, int floor) {
  if (!problem.has_offsets()) return 0;
#pragma unroll 4
  for (int index = first + ptx::lane_index(); index < end; index += 32)
    floor = max(floor, problem.clamp(given_size(problem, index)));
  return __reduce_max_sync(~0U, floor);
}

struct FoundGroup {
  Problem group;
  int end = 0;  ///< Where the next group begins.
  int status = 0;
};

/// A group that is to be skipped comes back empty. `given` is its given_size(), unless it is in a list.
PLUMB_DEVICE FoundGroup find_group(const GroupedProblem& problem, int index, int begin, std::int64_t given) {
  if (problem.is_list()) {
    FoundGroup found{problem.group(object_at(unsafe_assume<plumb_group, Space::global>(problem.data) + index))};
    if (!runnable(found.group)) {
      found.group.m = 0;
      found.status = PLUMB_GROUP_SKIPPED;
    }
    return found;
  }
  const int end = max(begin, problem.clamp(given));
  return {problem.group(index, begin, end), problem.has_offsets() ? end : 0, given != end ? PLUMB_SIZES_CLAMPED : 0};
}

struct alignas(16) Weight {
  std::uint64_t key;  ///< Distinct within a run, and larger for dearer tiles.
  int hopper_units, portable_units;
};

inline constexpr std::size_t kSetupSharedBytes = kSetupThreads * sizeof(Weight) + sizeof(FeedMap);

/// A block first keeps weights there, and then a tensor map for each warp.
template <class T, int Align>
PLUMB_DEVICE Ptr<T, Space::shared, Align> setup_memory() {
  return dynamic_shared().align_up<sizeof(FeedMap)>().as<T>();
}

/// One block writes the entries. Groups are ordered within runs of one for each thread, which is order enough.
PLUMB_DEVICE void order_groups(const GroupedProblem& problem, const GroupTable& table, GroupKernels kernels) {
  const auto weights = setup_memory<Weight, 16>();
  const auto thread = static_cast<int>(threadIdx.x);
  const int lane = ptx::lane_index();
  std::int64_t hopper_before = 0;
  std::int64_t portable_before = 0;
  int warp_begin = 0;
  int status = 0;
  const auto status_word = unsafe_assume<std::int32_t, Space::global>(problem.status);
  if (thread == 0 && problem.status != 0) object_at(status_word) = 0;

#pragma unroll 1
  for (int first = 0; first < table.groups; first += kSetupThreads) {
    const int index = first + thread;
    const std::int64_t given = problem.is_list() ? 0 : given_size(problem, index);
    warp_begin =
        largest_offset(problem, max(0, index - lane - kSetupThreads), min(index - lane, table.groups), warp_begin);
    int end = problem.has_offsets() ? max(warp_begin, problem.clamp(given)) : 0;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) end = max(end, __shfl_up_sync(~0U, end, distance));
    const int end_before = __shfl_up_sync(~0U, end, 1);

    Weight mine{.key = static_cast<std::uint64_t>(kSetupThreads - 1 - thread), .hopper_units = 0, .portable_units = 0};
    if (index < table.groups) {
      const FoundGroup found = find_group(problem, index, lane == 0 ? warp_begin : end_before, given);
      status |= found.status;
      if (!found.group.empty()) {
        const GroupPlan plan = plan_group(found.group, problem.grouping, kernels);
        mine.key += std::uint64_t{kSetupThreads} * plan.tiling.tile_n * (plan.tiling.steps + 1);
        mine.hopper_units = plan.hopper ? plan.tiling.units() : 0;
        mine.portable_units = plan.hopper ? 0 : plan.tiling.units();
      }
    }
    object_at(weights + thread) = mine;
    __syncthreads();

    const int count = min(kSetupThreads, table.groups - first);
    GroupEntry entry{hopper_before, portable_before, index};
    int place = first - 1;
#pragma unroll 4
    for (int other = 0; other < count; ++other) {
      const Weight weight = object_at(weights + other);
      hopper_before += weight.hopper_units;
      portable_before += weight.portable_units;
      if (weight.key < mine.key) continue;
      entry.hopper_end += weight.hopper_units;
      entry.portable_end += weight.portable_units;
      ++place;
    }
    if (index < table.groups) object_at(table.entries + place) = entry;
    __syncthreads();
  }

  // A call has one grouping and so one kind of trouble: all that write the status agree.
  if (status != 0 && problem.status != 0) object_at(status_word) = status;
}

/// A warp writes what concerns one operand of a group; that of operand 0 writes the rest too.
template <bool Hopper>
PLUMB_DEVICE void describe_group(const GroupPlan& plan, int index, int operand, const GroupTable& table,
                                 const FeedMap& model) {
  GroupRecord& record = object_at(table.records + index);
  const bool first_lane = ptx::lane_index() == 0;
  if (first_lane && operand == 0) {
    record.output = plan.output;
    record.tiling = plan.tiling;
    record.transposed = plan.transposed;
  }
  Lines lines = plan.a;
  if (operand == 1) lines = plan.b;
  if (!plan.hopper) {
    if (first_lane) record.inputs[operand] = portable_input(lines);
    return;
  }

  if constexpr (Hopper) {
    const Tiling& tiling = plan.tiling;
    const bool read_once = operand == 0 && tiling.n <= tiling.tile_n;
    const FeedShape shape{.major = lines.major,
                          .tile = operand == 0 ? tiling.tile_m : tiling.tile_n,
                          .sharers = operand == 0 ? 1 : tiling.cluster.m,
                          .eviction = read_once ? Eviction::first : Eviction::normal};
    const FeedGeometry geometry = feed_geometry(shape, 1, operand == 0 ? tiling.m : tiling.n);
    if (first_lane) record.feeds[operand] = geometry;
    if (tiling.steps == 0) return;
    const auto scratch = setup_memory<FeedMap, 128>() + ptx::warp_index();
    static_cast<void>(rewrite_map(table.maps + (2 * index + operand), scratch, model, aligned_view(lines),
                                  geometry.box_rows.value()));
  }
}

template <bool Hopper>
__global__ void __launch_bounds__(kSetupThreads, 1) set_up_groups(const __grid_constant__ GroupSetupParams params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const GroupedProblem& problem = params.problem.open(waited);
  const GroupTable& table = params.table.open(waited);

  if (blockIdx.x == 0) order_groups(problem, table, params.kernels);
  if (blockIdx.x == 0 && gridDim.x > 1) return;

  const int role = max(0, static_cast<int>(blockIdx.x) - 1) * kSetupRolesPerBlock + ptx::warp_index() / 2;
  const int first = min(role * params.groups_per_role, table.groups);
  const int last = min(first + params.groups_per_role, table.groups);
  std::int64_t given = problem.is_list() ? 0 : given_size(problem, first);
  int begin = largest_offset(problem, 0, first, 0);
#pragma unroll 1
  for (int index = first; index < last; ++index) {
    const FoundGroup found = find_group(problem, index, begin, given);
    begin = found.end;
    if (!problem.is_list()) given = given_size(problem, index + 1);
    if (found.group.empty()) continue;
    describe_group<Hopper>(plan_group(found.group, problem.grouping, params.kernels), index, ptx::warp_index() % 2,
                           table, params.model.open(waited));
  }
}

}  // namespace plumb::detail
