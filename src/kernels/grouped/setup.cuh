// Turns offsets, counts or a list into the group table. Block 0 orders the groups while the others describe them.
#pragma once

#include "kernels/grouped/sizes.cuh"
#include "kernels/grouped/warm.cuh"
#include "kernels/lines_view.hpp"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"
#include "plumb/tile/map_update.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {

struct FoundGroup {
  Problem group;
  int end = 0;  ///< Where the next group begins.
  int status = 0;
};

/// A group that is to be skipped comes back empty. `given` is its given_size(), unless it is in a list.
PLUMB_DEVICE FoundGroup find_group(const GroupedProblem& problem, int index, int begin, std::int64_t given) {
  if (problem.is_list()) {
    plumb_group_scales scales{};
    if (problem.whole.quantized())
      scales = object_at(unsafe_assume<plumb_group_scales, Space::global>(problem.scales) + index);
    FoundGroup found{problem.group(object_at(unsafe_assume<plumb_group, Space::global>(problem.data) + index), scales)};
    if (!runnable(found.group)) {
      found.group.m = 0;
      found.status = PLUMB_GROUP_SKIPPED;
    }
    return found;
  }
  const int end = max(begin, problem.clamp(given));
  return {problem.group(index, begin, end), problem.has_offsets() ? end : 0, given != end ? PLUMB_SIZES_CLAMPED : 0};
}

struct Ordering {
  alignas(16) std::uint32_t keys[kSetupThreads];  ///< Distinct within a run, and larger for dearer tiles.
  GroupEntry sorted[kSetupThreads];
  GroupEntry warp_totals[kSetupThreads / 32];
};

inline constexpr std::size_t kSetupSharedBytes = sizeof(Ordering) + sizeof(FeedMap);

/// A block first keeps its Ordering there, and then a tensor map for each warp.
template <class T, int Align>
PLUMB_DEVICE Ptr<T, Space::shared, Align> setup_memory() {
  return dynamic_shared().align_up<sizeof(FeedMap)>().as<T>();
}

/// How many of the first `count` keys are larger than `key`. Those past `count` are zero.
PLUMB_DEVICE int rank_of(std::uint32_t key, Ptr<std::uint32_t, Space::shared, 16> keys, int count) {
  int rank = 0;
#pragma unroll 2
  for (int first = 0; 16 * first < count; ++first) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      for (const std::uint32_t other : load<4>(keys + (4 * first + i) * Constant<4>{}).words)
        rank += other > key ? 1 : 0;
    }
  }
  return rank;
}

/// Turns each thread's counts of items into running sums over the block, from `total` on, and adds them to `total`.
PLUMB_DEVICE void accumulate(GroupEntry& mine, GroupEntry& total, Ordering& ordering) {
  const int warp = ptx::warp_index();
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const std::int64_t hopper = __shfl_up_sync(~0U, mine.hopper_end, distance);
    const std::int64_t portable = __shfl_up_sync(~0U, mine.portable_end, distance);
    mine.hopper_end += ptx::lane_index() >= distance ? hopper : 0;
    mine.portable_end += ptx::lane_index() >= distance ? portable : 0;
  }
  if (ptx::lane_index() == 31) ordering.warp_totals[warp] = mine;
  __syncthreads();
#pragma unroll
  for (int other = 0; other < kSetupThreads / 32; ++other) {
    mine.hopper_end += other == warp ? total.hopper_end : 0;
    mine.portable_end += other == warp ? total.portable_end : 0;
    total.hopper_end += ordering.warp_totals[other].hopper_end;
    total.portable_end += ordering.warp_totals[other].portable_end;
  }
}

/// By one block, since only a wrong call comes here.
PLUMB_DEVICE void fill_with_nan(const GroupedProblem& problem) {
  const Problem& whole = problem.whole;
  const Operand& d = whole.output.d;
#pragma unroll 1
  for (int matrix = 0; matrix < (problem.has_tail() ? 1 : whole.batch); ++matrix) {
#pragma unroll 1
    for (auto row = static_cast<int>(threadIdx.x / 32); row < whole.m; row += kSetupThreads / 32) {
#pragma unroll 1
      for (int col = ptx::lane_index(); col < whole.n; col += 32)
        store_patch<1, 1>(d.type, d.address_of(matrix, row, col), 0, 1, {{{NAN}}});
    }
  }
}

/// One block writes the entries. Groups are ordered within runs of one for each thread, which is order enough.
PLUMB_DEVICE void order_groups(const GroupedProblem& problem, const GroupTable& table, GroupKernels kernels) {
  Ordering& ordering = object_at(setup_memory<Ordering, 16>());
  const auto thread = static_cast<int>(threadIdx.x);
  const int lane = ptx::lane_index();
  GroupEntry total{};
  int warp_begin = 0;
  int status = 0;
  const auto status_word = unsafe_assume<std::int32_t, Space::global>(problem.status);
  if (thread == 0 && problem.status != 0) object_at(status_word) = 0;

#pragma unroll 1
  for (int first = 0; first < table.groups; first += kSetupThreads) {
    const int index = first + thread;
    const std::int64_t given = given_size(problem, index);
    warp_begin =
        largest_offset(problem, max(0, index - lane - kSetupThreads), min(index - lane, table.groups), warp_begin);
    int end = problem.has_offsets() ? max(warp_begin, problem.clamp(given)) : 0;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) end = max(end, __shfl_up_sync(~0U, end, distance));
    const int end_before = __shfl_up_sync(~0U, end, 1);

    GroupEntry entry{.hopper_end = 0, .portable_end = 0, .group = index};
    std::uint32_t key = 0;
    if (index < table.groups) {
      const FoundGroup found = find_group(problem, index, lane == 0 ? warp_begin : end_before, given);
      status |= found.status | (quantized_otherwise(problem, index, given) ? PLUMB_OFFSETS_DIFFER : 0);
      int cost = 1;
      if (!found.group.empty()) {
        const GroupPlan plan = plan_group(found.group, problem.grouping, kernels);
        cost = plan.tiling.tile_n * min(plan.tiling.steps + 1, 1 << 15);
        entry.hopper_end = plan.hopper ? plan.tiling.units() : 0;
        entry.portable_end = plan.hopper ? 0 : plan.tiling.units();
      }
      key = static_cast<std::uint32_t>(cost) * kSetupThreads + (kSetupThreads - 1 - thread);
    }
    ordering.keys[thread] = key;
    __syncthreads();
    ordering.sorted[index < table.groups
                        ? rank_of(key, setup_memory<std::uint32_t, 16>(), min(kSetupThreads, table.groups - first))
                        : thread] = entry;
    __syncthreads();
    entry = ordering.sorted[thread];
    accumulate(entry, total, ordering);
    if (index < table.groups) object_at(table.entries + index) = entry;
  }
  if (__syncthreads_or(status) == 0) return;  // The shared memory is free again.

  if (problem.status != 0) {
    if (status != 0) atomicOr(&object_at(status_word), status);
  } else if (!problem.is_list()) {
    if (thread == 0) object_at(table.entries + (table.groups - 1)) = {};  // No kernel has any work.
    fill_with_nan(problem);
  }
}

template <class T>
PLUMB_DEVICE void write_map(Ptr<FeedMap, Space::global, 128> slot, const Lines& lines, int box_rows,
                            const MapModels& models, const GridToken& waited) {
  const auto scratch = setup_memory<FeedMapOf<T>, 128>() + ptx::warp_index();
  const Pending<FeedMapOf<T>>& model = models.of<T>(promotes_256(lines.address, lines.pitch * sizeof(T)));
  static_cast<void>(
      rewrite_map(slot.as<FeedMapOf<T>>(), scratch, model.open(waited), aligned_view<T>(lines), box_rows));
}

/// A warp writes what concerns one operand of a group; that of operand 0 writes the rest too.
template <bool Hopper, int Operand>
PLUMB_DEVICE void describe_group(const GroupPlan& plan, int index, int begin, const GroupTable& table,
                                 GroupKernels kernels, const GroupSetupParams& params, const GridToken& waited) {
  GroupRecord& record = object_at(table.records + index);
  const bool first_lane = ptx::lane_index() == 0;
  if (first_lane && Operand == 0) {
    record.output = plan.output;
    record.tiling = plan.tiling;
    record.begin = begin;
    record.transposed = plan.transposed;
  }
  const bool quantized = plan.scalings[0].present();
  if (first_lane && quantized) {
    record.scalings[Operand] = plan.scalings[Operand];
    record.types[Operand] = plan.types[Operand];
    if (Operand == 0) record.plain = plan.output.plain() && !plan.transposed;
  }
  const Lines lines = Operand == 0 ? plan.a : plan.b;
  if (!plan.hopper) {
    const RowBands bands{Operand == 0 && kernels.banded ? plan.tiling.m / 2 : 0};
    if (first_lane) record.inputs[Operand] = portable_input(lines, bands);
    return;
  }

  if constexpr (Hopper) {
    const Tiling& tiling = plan.tiling;
    // The hint speeds up weights that few rows read, but slows the loads of many rows beside them.
    const bool streamed = Operand == 0 && tiling.n <= 64;
    const FeedShape shape{.major = lines.major,
                          .tile = Operand == 0 ? tiling.tile_m : tiling.tile_n,
                          .sharers = Operand == 0 ? 1 : tiling.cluster.m,
                          .eviction = streamed ? Eviction::first : Eviction::normal};
    const FeedGeometry geometry = feed_geometry(shape, 1, Operand == 0 ? tiling.m : tiling.n);
    if (first_lane) record.feeds[Operand] = geometry;
    if (tiling.steps == 0 || is_fp4(plan.scalings[Operand].format)) return;
    const bool banded = kernels.banded && kernels.weights_as_b == (Operand == 1);
    const int box_rows = banded ? (Operand == 0 ? RowBands::kRows : kFp8Block) : geometry.box_rows.value();
    const auto slot = table.maps + (2 * index + Operand);
    if (is_fp8(plan.scalings[Operand].format)) return write_map<Byte>(slot, lines, box_rows, params.models, waited);
    write_map<Half>(slot, lines, box_rows, params.models, waited);
  }
}

/// A warp describes one operand of each of its groups.
template <bool Hopper, int Operand>
PLUMB_DEVICE void describe_groups(const GroupedProblem& problem, const GroupTable& table, GroupKernels kernels,
                                  const GroupSetupParams& params, const GridToken& waited) {
  const int role = max(0, static_cast<int>(blockIdx.x) - 1) * kSetupRolesPerBlock + ptx::warp_index() / 2;
  const int first = min(role * params.groups_per_role, table.groups);
  const int last = min(first + params.groups_per_role, table.groups);
  int begin = largest_offset(problem, 0, first, 0);
#pragma unroll 1
  for (int index = first; index < last; ++index) {
    const FoundGroup found = find_group(problem, index, begin, given_size(problem, index));
    if (!found.group.empty())
      describe_group<Hopper, Operand>(plan_group(found.group, problem.grouping, kernels), index, begin, table, kernels,
                                      params, waited);
    begin = found.end;
  }
}

/// Every product waits for this kernel, whose time is that of one warp's instructions. So the commonest case, rows
/// split by offsets, has instances in which the compiler knows it, and likewise that there are no scales.
template <bool Hopper, bool RowsSplit, bool MayBeQuantized>
__global__ void __launch_bounds__(kSetupThreads, 1) set_up_groups(const __grid_constant__ GroupSetupParams params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  GroupedProblem problem = params.problem.open(waited);
  if constexpr (RowsSplit) problem.grouping = Grouping::split_m;
  GroupKernels kernels = params.kernels;
  if constexpr (!MayBeQuantized) {
    problem.whole.a_scaling = problem.whole.b_scaling = {};
    problem.whole.a.type = problem.whole.b.type = DType::bf16;  // Only their size matters here.
    problem.spread_k = false;
    problem.group_alphas = 0;
    problem.quantized_with[0] = problem.quantized_with[1] = {};
    kernels = {.hopper = true, .cluster = kernels.cluster, .banded = kernels.banded};
  }
  const GroupTable& table = params.table.open(waited);

  if (const int spare = static_cast<int>(blockIdx.x) - params.table_blocks; Hopper && spare >= 0)
    return warm_tile(problem, params.weights.open(waited), spare);
  if (blockIdx.x == 0) order_groups(problem, table, kernels);
  if (blockIdx.x == 0 && params.table_blocks > 1) return;
  if (ptx::warp_index() % 2 == 0) return describe_groups<Hopper, 0>(problem, table, kernels, params, waited);
  describe_groups<Hopper, 1>(problem, table, kernels, params, waited);
}

}  // namespace plumb::detail
