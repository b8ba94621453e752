#include "plan/group_cost.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "plan/cost.hpp"
#include "steps/group_tiling.hpp"
#include "steps/light.hpp"

namespace plumb::detail {
namespace {

constexpr bool is_unfilled(std::int64_t tiles) { return tiles % 2 == 1 && tiles <= 9; }

/// Whether the weights, which are the M of Hopper's kernel, are the product's A. See plan_group().
bool has_weights_as_a(const Problem& problem) {
  const Grouping grouping = problem.groups.grouping;
  return grouping == Grouping::split_k ? has_column_major_output(problem) : grouping == Grouping::split_n;
}

std::int64_t output_pitch(const Problem& problem) {
  return has_column_major_output(problem) ? problem.output.d.col_stride : problem.output.d.row_stride;
}

constexpr int hopper_kernel(Reads reads, int first = 0) {
  return find_kernel(
      [&](const KernelRow& row) { return row.runs == kGroups && row.wgmma() && row.loop_row().reads == reads; }, first);
}

/// Only a split of K narrows the 16-bit kernel's tiles: rows are mostly too many, or few anyway.
constexpr std::array<GroupWay, 3> kHalfTiles = {{{hopper_kernel(Reads::halves), kWidestGroupTile},
                                                 {hopper_kernel(Reads::halves), 2 * kNarrowGroupTile},
                                                 {hopper_kernel(Reads::halves), kNarrowGroupTile}}};

/// Each 32-bit kernel has one width.
template <Reads Of, int Kernel = hopper_kernel(Of), class Visit>
void for_each_float_tile(const Visit& visit) {
  if constexpr (Kernel != kNoKernel) {
    visit(GroupWay{Kernel, kKernels[Kernel].tile_n});
    for_each_float_tile<Of, hopper_kernel(Of, Kernel + 1)>(visit);
  }
}

}  // namespace

bool leaves_pairs_unfilled(const Problem& problem) {
  const bool turned = problem.groups.grouping == Grouping::split_k && output_pitch(problem) % 4 != 0;
  return is_unfilled(ceil_div(has_weights_as_a(problem) != turned ? problem.m : problem.n, kGroupTileM));
}

GroupCosts::GroupCosts(const Problem& problem, const Target& target)
    : costs_(*target.costs),
      reads_(reads_of(problem)),
      splits_k_(problem.groups.grouping == Grouping::split_k),
      has_tail_(problem.groups.has_tail()),
      odd_output_(output_pitch(problem) % 4 != 0),
      aligned_output_(output_pitch(problem) % 8 == 0 && problem.output.d.type != DType::f32),
      sms_(target.sms_within(problem.options.sm_limit)),
      memory_peak_(target.memory_peak),
      count_(std::max<double>(1, has_tail_ ? std::min(problem.batch, problem.axis()) : problem.batch)),
      empty_groups_(problem.batch - count_),
      skew_(1 + (splits_k_ ? costs_.group_skew : costs_.group_row_skew) * std::log2(count_)) {
  const bool swaps = has_weights_as_a(problem);
  rows_ = (swaps ? problem.n : problem.m) / (has_tail_ ? count_ : 1);
  cols_ = static_cast<double>(swaps ? problem.m : problem.n);
  depth_ = problem.k / (splits_k_ ? count_ : 1);
  outputs_ = count_ * rows_ * cols_;
  output_bytes_ = outputs_ * size_of(problem.output.d.type);
  const auto input = [&](const Lines& lines, double extent) {
    const bool in_words = (lines.address | lines.pitch * lines.element_bytes) % 4 == 0;
    return Input{lines.major == Major::mn, fit_of(lines) == Fit::aligned, in_words,
                 count_ * extent * depth_ * lines.element_bytes};
  };
  activations_ = input(swaps ? lines_of_b(problem) : lines_of_a(problem), rows_);
  weights_ = input(swaps ? lines_of_a(problem) : lines_of_b(problem), cols_);
}

/// Groups whose size varies leave their last tile half full.
double GroupCosts::tiles_along_rows(double extent, int tile) const {
  return splits_k_ ? std::ceil(extent / tile) : std::max(1.0, extent / tile + 0.5);
}

double GroupCosts::hopper_tiles(int widest, int splits) const {
  const bool turns = turns_output(splits);
  const double down = std::ceil((turns ? rows_ : cols_) / kGroupTileM);
  return count_ * down * tiles_along_rows(turns ? cols_ : rows_, widest);
}

double GroupCosts::light_tiles(const KernelRow& row) const {
  return count_ * tiles_along_rows(rows_, row.tile_m) * std::ceil(cols_ / row.tile_n);
}

double GroupCosts::memory_time(double input_share, double output_share) const {
  return ((activations_.bytes + weights_.bytes) / input_share + output_bytes_ / output_share) / memory_peak_;
}

double GroupCosts::reduce_time(int splits) const {
  return splits > 1 ? costs_.group_reduce + 4 * outputs_ * splits / costs_.group_partial_bytes : 0;
}

double GroupCosts::hopper_time(const KernelRow& row, int widest, int splits) const {
  const CostModel& costs = costs_;
  const double across = turns_output(splits) ? cols_ : rows_;
  const double width = std::clamp(across / tiles_along_rows(across, widest), 1.0, 1.0 * widest);
  const double waves = hopper_tiles(widest, splits) * splits / sms_;

  const bool in_background = !row.wgmma_floats() && splits == 1 && aligned_output_;
  const double eagerly = odd_output_ && splits == 1 ? costs.group_odd_per_col : costs.group_eager_per_col;
  const double per_col = in_background ? costs.group_background_per_col : eagerly;
  // The 32-bit kernels multiply their whole width.
  const double least_cycles =
      row.wgmma_floats() ? costs.group_float_slowdown * float_cycles(costs, row, weights_.turned, activations_.turned)
                         : costs.group_shortest_step;
  const double loading = 128 * (kGroupTileM + width) * std::min(waves, 1.0) * sms_ / costs.group_bytes_from_l2;
  const auto tile = [&](double depth, double cols) {
    const double cycles = std::max(least_cycles, row.wgmma_floats() ? 0 : costs.group_per_col * cols);
    const double step = soft_max<2>(cycles / costs.cycles, loading);
    return (depth / row.tile_k / splits + 0.5) * step + costs.group_tile + per_col * cols;
  };
  const double mean = tile(depth_, width);
  const double longest = splits_k_ ? tile(depth_ * skew_, width) : tile(depth_, std::min(width * skew_, 1.0 * widest));
  const double work = waves < costs.group_sure_wave
                          ? longest
                          : std::max(longest, mean * (std::max(waves, 1.0) + costs.group_last_wave));

  const double copied = (activations_.aligned ? 0 : activations_.bytes) + (weights_.aligned ? 0 : weights_.bytes);
  const double launches = (splits_k_ ? costs.group_launch_along_k : costs.group_launch) +
                          (row.wgmma_floats() ? costs.group_float_launch : 0) +
                          (copied > 0 ? costs.group_repack + copied / costs.group_repack_share / memory_peak_ : 0);
  // The portable kernel follows, for the groups that are too short to be multiplied in pieces.
  const double short_share = kLeastKForPieces / (kLeastKForPieces + depth_ * depth_ / kLeastKForPieces);
  const double portable =
      splits_k_ && row.loop == Loop::wgmma_pieces
          ? costs.group_portable +
                short_share * (costs.group_portable_tile + outputs_ / sms_ * costs.group_portable_per_element)
          : 0;
  return launches + soft_max<1>(work, memory_time(costs.group_share_of_reads, costs.group_share_of_writes)) + portable +
         reduce_time(splits);
}

double GroupCosts::light_time(const KernelRow& row, int splits) const {
  const CostModel& costs = costs_;
  const double rows = rows_ / tiles_along_rows(rows_, row.tile_m), cols = row.tile_n;
  const double items = light_tiles(row) * splits, share = items / sms_;
  const double value_bytes = row.loop == Loop::light ? 2 : 4;

  // What a tile takes of its multiprocessor, for each value of K and at its end.
  const auto lines = [&](const Input& input, double extent) {
    return extent * (input.in_words ? 1 : costs.light_singly);
  };
  const double loading = costs.light_per_byte * value_bytes * (lines(activations_, rows) + lines(weights_, cols));
  const double product = row.loop == Loop::light_fp32
                             ? costs.light_per_ffma
                             : (row.loop == Loop::light ? costs.light_per_half : costs.light_per_tf32);
  const double per_k = loading + product * row.tile_m * cols;
  const double finish =
      rows * cols * (odd_output_ && splits == 1 ? costs.light_per_odd_element : costs.light_per_element);

  const double crowding = std::clamp(share, 1.0, 1.0 * light::kResidentBlocks);
  const auto tile = [&](double depth) {
    const double own = depth / splits;
    return costs.light_tile + costs.light_step * (own / row.tile_k + 0.5) +
           (1 + costs.light_crowding * (crowding - 1)) * ((own + costs.light_padding) * per_k + finish);
  };
  const double waves = share / light::kResidentBlocks;
  const double work = std::max(tile(splits_k_ ? depth_ * skew_ : depth_),
                               waves > 1 ? tile(depth_) * (waves + costs.light_last_wave) : 0);
  const double idle_blocks = splits_k_ ? 0 : (empty_groups_ + 1 + count_ / 2) * std::ceil(cols_ / cols) * splits;
  return costs.light_launch + costs.light_idle_block * idle_blocks / sms_ +
         soft_max<1>(work, memory_time(costs.light_share_of_reads, costs.light_share_of_writes)) + reduce_time(splits);
}

template <class Visit>
void GroupCosts::for_each_tile(const Visit& visit) const {
  if (reads_ == Reads::halves && !splits_k_) return visit(kHalfTiles[0]);
  if (reads_ == Reads::halves) std::ranges::for_each(kHalfTiles, visit);
  if (reads_ == Reads::floats) for_each_float_tile<Reads::floats>(visit);
  if (reads_ == Reads::floats_as_tf32) for_each_float_tile<Reads::floats_as_tf32>(visit);
}

/// It tries the splits that fill whole waves, and half of one. `waves` are those without a split.
template <class Time>
GroupWay GroupCosts::fastest_split(GroupWay way, bool may_split, double waves, const Time& time) const {
  constexpr double kShortestPart = 64, kMostPartialSums = 16e6, kMostSplits = 120;
  way.microseconds = time(1);
  const double most = may_split ? std::min({depth_ / kShortestPart, kMostPartialSums / outputs_, kMostSplits}) : 1;
  int tried = 1;
  for (const double filled : {0.5, 1.0, 2.0, 3.0}) {
    const auto splits = static_cast<int>(std::min(filled / waves, most));
    if (splits <= tried) continue;
    tried = splits;
    if (const double own = time(splits); own < way.microseconds) way = {way.kernel, way.widest, splits, own};
  }
  return way;
}

GroupWay GroupCosts::fastest_tile(int splits) const {
  GroupWay best;
  for_each_tile([&](GroupWay way) {
    way.microseconds = hopper_time(kKernels[way.kernel], way.widest, splits);
    if (best.kernel == kNoKernel || way.microseconds < best.microseconds) best = way;
  });
  return best;
}

GroupWay GroupCosts::fastest_on_hopper(bool may_split) const {
  GroupWay best;
  for_each_tile([&](GroupWay tile) {
    const GroupWay way = fastest_split(tile, may_split, hopper_tiles(tile.widest, 2) / sms_, [&](int splits) {
      return hopper_time(kKernels[tile.kernel], tile.widest, splits);
    });
    if (best.kernel == kNoKernel || way.microseconds < best.microseconds) best = way;
  });
  return best;
}

GroupWay GroupCosts::fastest_on_light(int kernel, bool may_split) const {
  const KernelRow& row = kKernels[kernel];
  return fastest_split({kernel}, may_split, light_tiles(row) / sms_ / light::kResidentBlocks,
                       [&](int splits) { return light_time(row, splits); });
}

}  // namespace plumb::detail
