// Turns offsets, counts or a list into the group table. Block 0 orders the groups while the others describe them.
#pragma once

#include "kernels/groups/prefetch.cuh"
#include "kernels/groups/sizes.cuh"
#include "kernels/lines_view.hpp"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"
#include "plumb/tile/map_update.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {

inline constexpr int kSetUpThreads = SetUpGroups::kThreads;

struct FoundGroup {
  Problem group;
  int end = 0;  ///< Where the next group begins.
  int status = 0;
};

/// A group that is to be skipped comes back empty. `given` is its given_size(), unless it is in a list.
PLUMB_DEVICE FoundGroup find_group(const Problem& problem, int index, int begin, std::int64_t given) {
  if (problem.groups.is_list()) {
    plumb_group_scales scales{};
    if (problem.quantized())
      scales = object_at(unsafe_assume<plumb_group_scales, Space::global>(problem.groups.scales) + index);
    FoundGroup found{
        group_of(problem, object_at(unsafe_assume<plumb_group, Space::global>(problem.groups.data) + index), scales)};
    if (!runnable(found.group)) {
      found.group.m = 0;
      found.status = PLUMB_GROUP_SKIPPED;
    }
    return found;
  }
  const int end = max(begin, problem.clamp(given));
  return {group_of(problem, index, begin, end), problem.groups.has_offsets() ? end : 0,
          given != end ? PLUMB_SIZES_CLAMPED : 0};
}

struct Ordering {
  alignas(16) std::uint32_t keys[kSetUpThreads];  ///< Distinct within a run, and larger for dearer tiles.
  GroupEntry sorted[kSetUpThreads];
  GroupEntry warp_totals[kSetUpThreads / 32];
};

inline constexpr std::size_t kSetUpSharedBytes = sizeof(Ordering) + sizeof(FeedMap);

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
    const std::int64_t hopper = __shfl_up_sync(~0U, mine.ends[kTmaWork], distance);
    const std::int64_t portable = __shfl_up_sync(~0U, mine.ends[kOtherWork], distance);
    mine.ends[kTmaWork] += ptx::lane_index() >= distance ? hopper : 0;
    mine.ends[kOtherWork] += ptx::lane_index() >= distance ? portable : 0;
  }
  if (ptx::lane_index() == 31) ordering.warp_totals[warp] = mine;
  __syncthreads();
#pragma unroll
  for (int other = 0; other < kSetUpThreads / 32; ++other) {
    mine.ends[kTmaWork] += other == warp ? total.ends[kTmaWork] : 0;
    mine.ends[kOtherWork] += other == warp ? total.ends[kOtherWork] : 0;
    total.ends[kTmaWork] += ordering.warp_totals[other].ends[kTmaWork];
    total.ends[kOtherWork] += ordering.warp_totals[other].ends[kOtherWork];
  }
}

/// By one block, since only a wrong call comes here.
PLUMB_DEVICE void fill_with_nan(const Problem& problem) {
  const Operand& d = problem.output.d;
#pragma unroll 1
  for (int matrix = 0; matrix < (problem.groups.has_tail() ? 1 : problem.batch); ++matrix) {
#pragma unroll 1
    for (auto row = static_cast<int>(threadIdx.x / 32); row < problem.m; row += kSetUpThreads / 32) {
#pragma unroll 1
      for (int col = ptx::lane_index(); col < problem.n; col += 32) store_float(element_of(d, matrix, row, col), NAN);
    }
  }
}

/// One block writes the entries. Groups are ordered within runs of one for each thread, which is order enough.
PLUMB_DEVICE void order_groups(const Problem& problem, const GroupTable& table, GroupKernels kernels) {
  Ordering& ordering = object_at(setup_memory<Ordering, 16>());
  const auto thread = static_cast<int>(threadIdx.x);
  const int lane = ptx::lane_index();
  GroupEntry total{};
  int warp_begin = 0;
  int status = 0;
  const auto status_word = unsafe_assume<std::int32_t, Space::global>(problem.groups.status);
  if (thread == 0 && problem.groups.status != 0) object_at(status_word) = 0;

#pragma unroll 1
  for (int first = 0; first < table.groups; first += kSetUpThreads) {
    const int index = first + thread;
    const std::int64_t given = given_size(problem, index);
    warp_begin =
        largest_offset(problem, max(0, index - lane - kSetUpThreads), min(index - lane, table.groups), warp_begin);
    int end = problem.groups.has_offsets() ? max(warp_begin, problem.clamp(given)) : 0;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) end = max(end, __shfl_up_sync(~0U, end, distance));
    const int end_before = __shfl_up_sync(~0U, end, 1);

    GroupEntry entry{.ends = {}, .group = index};
    std::uint32_t key = 0;
    if (index < table.groups) {
      const FoundGroup found = find_group(problem, index, lane == 0 ? warp_begin : end_before, given);
      status |= found.status | (quantized_otherwise(problem, index, given) ? PLUMB_OFFSETS_DIFFER : 0);
      int cost = 1;
      if (!found.group.empty()) {
        const GroupPlan plan = plan_group(found.group, problem.groups.grouping, kernels);
        cost = plan.tiling.tile_n * min(plan.tiling.steps + 1, 1 << 15);
        entry.ends[kTmaWork] = plan.hopper ? plan.tiling.units() * problem.groups.splits : 0;
        entry.ends[kOtherWork] = plan.hopper ? 0 : plan.tiling.units();
      }
      key = static_cast<std::uint32_t>(cost) * kSetUpThreads + (kSetUpThreads - 1 - thread);
    }
    ordering.keys[thread] = key;
    __syncthreads();
    ordering.sorted[index < table.groups
                        ? rank_of(key, setup_memory<std::uint32_t, 16>(), min(kSetUpThreads, table.groups - first))
                        : thread] = entry;
    __syncthreads();
    entry = ordering.sorted[thread];
    accumulate(entry, total, ordering);
    if (index < table.groups) object_at(table.entries + index) = entry;
  }
  if (__syncthreads_or(status) == 0) return;  // The shared memory is free again.

  if (problem.groups.status != 0) {
    if (status != 0) atomicOr(&object_at(status_word), status);
  } else if (!problem.groups.is_list()) {
    if (thread == 0) object_at(table.entries + (table.groups - 1)) = {};  // No kernel has any work.
    fill_with_nan(problem);
  }
}

template <class T>
PLUMB_DEVICE void write_map(Ptr<TensorMapSlot, Space::global, 128> slot, const Lines& lines, int box_rows,
                            const MapModels& models, const GridToken& waited) {
  const auto scratch = setup_memory<FeedMapOf<T>, 128>() + ptx::warp_index();
  const Pending<FeedMapOf<T>>& model = models.of<T>(promotes_256(lines.address, lines.pitch * sizeof(T)));
  if (const auto view = aligned_view<T>(lines))
    static_cast<void>(rewrite_map(slot.as<FeedMapOf<T>>(), scratch, model.open(waited), *view, box_rows));
}

/// A warp writes what concerns one operand of a group; that of operand 0 writes the rest too.
template <bool Hopper, bool Paired, int Operand>
PLUMB_DEVICE void describe_group(const GroupPlan& plan, int index, int begin, const GroupTable& table,
                                 GroupKernels kernels, const MapModels& models, const GridToken& waited) {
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
                          .sharers = Operand == 0 ? 1 : sharers_of_b(tiling.cluster, Paired, lines.major),
                          .eviction = streamed ? Eviction::first : Eviction::normal};
    const bool floats = !Paired && plan.types[Operand] == DType::f32;
    const int extent = Operand == 0 ? tiling.m : tiling.n;
    const FeedGeometry geometry = floats ? feed_geometry<float>(shape, 1, extent) : feed_geometry(shape, 1, extent);
    if (first_lane) record.feeds[Operand] = geometry;
    constexpr Set kMappedByHost = kBlockScaled | set_of(Format::int4);
    if (tiling.steps == 0 || is_in(plan.scalings[Operand].format, kMappedByHost)) return;
    const bool banded = kernels.banded && kernels.weights_as_b == (Operand == 1);
    const int box_rows = banded ? (Operand == 0 ? RowBands::kRows : kFp8Block) : geometry.box_rows.value();
    const auto slot = table.maps + (2 * index + Operand);
    if (is_fp8(plan.scalings[Operand].format)) return write_map<Byte>(slot, lines, box_rows, models, waited);
    if (floats) return write_map<float>(slot, lines, box_rows, models, waited);
    write_map<Half>(slot, lines, box_rows, models, waited);
  }
}

/// A warp describes one operand of each of its groups.
template <bool Hopper, bool Paired, int Operand>
PLUMB_DEVICE void describe_groups(const Problem& problem, const SetUpGroups& step, GroupKernels kernels, int block,
                                  const MapModels& models, const GridToken& waited) {
  const GroupTable& table = step.table;
  const int role = max(0, block - 1) * SetUpGroups::kRolesPerBlock + ptx::warp_index() / 2;
  const int share = step.groups_per_role;
  const int first = min(role * share, table.groups);
  const int last = min(first + share, table.groups);
  int begin = largest_offset(problem, 0, first, 0);
#pragma unroll 1
  for (int index = first; index < last; ++index) {
    const FoundGroup found = find_group(problem, index, begin, given_size(problem, index));
    if (!found.group.empty()) {
      GroupPlan plan = plan_group(found.group, problem.groups.grouping, kernels);
      plan.tiling.splits = problem.groups.splits;
      if (plan.tiling.splits > 1) plan.output.d.batch_stride = problem.m * problem.output.d.row_stride;
      describe_group<Hopper, Paired, Operand>(plan, index, begin, table, kernels, models, waited);
    }
    begin = found.end;
  }
}

/// Clears what no kernel reads from a group's record, since it would cost registers. INT4's kernels have their zero
/// points in their own parameters.
PLUMB_DEVICE void forget_unrecorded(Scaling& scaling) {
  scaling.zero_points = {};
  scaling.group_shift = 0;
  scaling.global.row_stride = scaling.global.col_stride = 0;
}

/// Tells the compiler what form_of() has found.
template <GroupForm Form>
PLUMB_DEVICE void assume_form(Problem& problem, GroupKernels& kernels) {
  if constexpr (Form == GroupForm::gradients) {
    problem.groups.grouping = Grouping::split_k;
    problem.a.row_stride = problem.b.col_stride = problem.output.d.col_stride = 1;
    problem.a.batch_stride = problem.b.batch_stride = 0;
    problem.a_scaling = problem.b_scaling = {};
    problem.groups.alphas = 0;
    problem.groups.spread_k = false;
    kernels = {.hopper = true,
               .cluster = kernels.cluster,
               .widest = kernels.widest,
               .step_k = kernels.step_k,
               .takes_all = true};
    __builtin_assume(problem.m > 1 && problem.n > 1);
    __builtin_assume(problem.a.col_stride > 1 && problem.b.row_stride > 1);
    __builtin_assume(problem.output.d.row_stride > 0 && (problem.output.d.row_stride & 3) == 0);
  } else if constexpr (Form != GroupForm::any) {
    problem.groups.grouping = Grouping::split_m;
  }
  if constexpr (Form == GroupForm::experts || Form == GroupForm::experts_as_b) {
    problem.a.col_stride = problem.b.row_stride = problem.output.d.col_stride = 1;
    problem.a.batch_stride = problem.output.d.batch_stride = 0;
    problem.output.c = {};
    problem.groups.alphas = 0;
    problem.groups.spread_k = false;
    problem.groups.splits = 1;
    kernels.hopper = kernels.takes_all = true;
    kernels.weights_as_b = Form == GroupForm::experts_as_b;
    __builtin_assume(problem.n > 1);
    __builtin_assume(problem.output.d.row_stride > 0);
    __builtin_assume(problem.a.type != DType::f32 && problem.b.type != DType::f32);
    const bool stays = keeps_sides(problem, Grouping::split_m);
    __builtin_assume(!stays);
  }
}

/// The same for what is so of every product that is joined to others.
PLUMB_DEVICE void assume_layer(Problem& problem) {
  Groups& groups = problem.groups;
  groups = {.grouping = groups.grouping == Grouping::split_k ? Grouping::split_k : Grouping::split_m,
            .data = groups.data};
  problem.output.c = {};
}

/// Unless it is `General`, the operands have 16 bits.
template <bool Hopper, GroupForm Form, bool General, bool Paired = false, int Products = 1>
__global__ void __launch_bounds__(kSetUpThreads, 1)
    set_up_groups(const __grid_constant__ SetUpsParams<Products> params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const int spare = static_cast<int>(blockIdx.x) - params.block_ends[Products - 1];
  int product = 0, block = static_cast<int>(blockIdx.x);
#pragma unroll
  for (int before = 0; before + 1 < Products; ++before) {
    if (const int past = static_cast<int>(blockIdx.x) - params.block_ends[before]; past >= 0 && spare < 0) {
      product = before + 1;
      block = past;
    }
  }
  const SetUpGroups& step = params.steps[product].open(waited);
  Problem problem = step.problem;
  problem.walk = {};
  forget_unrecorded(problem.a_scaling);
  forget_unrecorded(problem.b_scaling);
  GroupKernels kernels = step.kernels;
  if constexpr (!General) {
    problem.a_scaling = problem.b_scaling = {};
    problem.a.type = problem.b.type = DType::bf16;  // Only their size matters here.
    problem.groups.spread_k = false;
    problem.groups.alphas = 0;
    kernels = {.hopper = true,
               .cluster = kernels.cluster,
               .widest = kernels.widest,
               .banded = kernels.banded,
               .gathers_k = kernels.gathers_k};
  }
  if constexpr (Products > 1) assume_layer(problem);
  assume_form<Form>(problem, kernels);

  if (Hopper && spare >= 0) return prefetch_tile(problem, step.prefetch, spare);
  if (block == 0) order_groups(problem, step.table, kernels);
  if (block == 0 && step.table_blocks > 1) return;
  if (ptx::warp_index() % 2 == 0)
    return describe_groups<Hopper, Paired, 0>(problem, step, kernels, block, params.models, waited);
  describe_groups<Hopper, Paired, 1>(problem, step, kernels, block, params.models, waited);
}

}  // namespace plumb::detail
