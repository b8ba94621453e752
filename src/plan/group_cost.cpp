// The cost model of Hopper's kernels for unquantised groups. The host does not see the groups' sizes, so it assumes
// that they vary as a router's do.
#include <algorithm>
#include <cmath>

#include "plan/cost.hpp"
#include "steps/group_tiling.hpp"

namespace plumb::detail {

double grouped_time(const Problem& problem, const KernelRow& row, const Target& target) {
  const CostModel& costs = *target.costs;
  const Groups& groups = problem.groups;
  const bool along_k = groups.grouping == Grouping::split_k, by_columns = groups.grouping == Grouping::split_n;
  const double count =
      std::max<double>(1, groups.has_offsets() ? std::min(problem.batch, problem.axis()) : problem.batch);
  const double cols = (by_columns ? problem.n : problem.m) / (groups.has_tail() ? count : 1);
  const double across = along_k ? std::ceil(cols / row.tile_n) : std::max(1.0, cols / row.tile_n + 0.5);
  const double tiles = count * across * ceil_div(by_columns ? problem.m : problem.n, kGroupTileM);

  // The 32-bit kernels multiply their whole width.
  const double width = std::clamp(cols / across, 1.0, 1.0 * row.tile_n);
  const auto turns = [&](bool of_a) { return (of_a ? lines_of_a(problem) : lines_of_b(problem)).major == Major::mn; };
  const double cycles = row.wgmma_floats() ? float_cycles(costs, row, turns(by_columns), turns(!by_columns))
                                           : std::max(4 * width, costs.group_shortest_step);
  const double steps = problem.k / (along_k ? count : 1) / row.tile_k / groups.splits;
  const double sms = target.sms_within(problem.options.sm_limit), waves = tiles * groups.splits / sms;
  const double step =
      std::max(cycles / costs.cycles, 128 * (kGroupTileM + width) * std::min(waves, 1.0) * sms / costs.bytes_from_l2);
  const auto tile = [&](double own_steps) {
    return (own_steps + 0.5) * step + costs.finish_tile + costs.finish_per_col * width;
  };
  const double longest = tile(steps * (along_k ? 1 + costs.group_skew * std::log2(count) : 1));
  const double work = std::max(longest, tile(steps) * (waves < costs.group_sure_wave ? 1 : waves + 0.5));

  const double outputs = 1.0 * problem.m * problem.n * (groups.has_tail() ? 1 : count);
  const double inputs =
      problem.k * (along_k ? 1.0 * (problem.m + problem.n) : count * (cols + (by_columns ? problem.m : problem.n)));
  const double memory = inputs * size_of(problem.a.type) / (costs.share_of_memory_peak * target.memory_peak);
  const double reduce = groups.splits > 1 ? costs.reduce + 4 * outputs * groups.splits / costs.partial_bytes : 0;
  return soft_max<2>(work, memory) + reduce;
}

}  // namespace plumb::detail
