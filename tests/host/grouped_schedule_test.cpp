// The tiles of a grouped product, as the set-up kernel plans them and the other kernels follow them.
#include <gtest/gtest.h>

#include <algorithm>

#include "api/validate.hpp"
#include "plumb/gemm/dense_schedule.hpp"
#include "rig/grouped_trial.hpp"
#include "steps/group_tiling.hpp"

namespace plumb::detail {
namespace {

using Addresses = std::vector<std::uintptr_t>;

void add_tiles(const Problem& group, Grouping grouping, GroupKernels kernels, Addresses& written) {
  if (group.empty()) return;
  const GroupPlan plan = plan_group(group, grouping, kernels);
  const Operand d = plan.transposed ? plan.output.d.transposed() : plan.output.d;
  const int depth = 128 / size_of(group.a.type);
  const TileSchedule<PlainDivisor> schedule(plan.tiling);
  ASSERT_LE(plan.tiling.tile_n, kWidestGroupTile);
  for (int index = 0; index < plan.tiling.units(); ++index) {
    for (int rank = 0; rank < plan.tiling.cluster.size(); ++rank) {
      const WorkItem work = schedule.at(index, rank);
      ASSERT_EQ(std::pair(work.first_step, work.steps), std::pair(0, ceil_div(static_cast<int>(group.k), depth)));
      const OutputTile& tile = work.output;
      for (int row = 0; row < tile.rows; ++row) {
        for (int col = 0; col < tile.cols; ++col) written.push_back(d.address_of(0, tile.row + row, tile.col + col));
      }
    }
  }
}

Addresses written_by_tiles(const rig::GroupedTrial& trial, const rig::Sizes& sizes, GroupKernels kernels) {
  const Problem problem = validate_query(&trial.args, &trial.groups);
  Addresses written;
  int begin = 0;
  for (int index = 0; index < std::ssize(sizes); ++index) {
    const auto end = static_cast<int>(begin + sizes[index]);
    const Problem group =
        problem.groups.is_list() ? group_of(problem, trial.entries[index]) : group_of(problem, index, begin, end);
    if (always_aligned(problem) && !group.empty()) {
      EXPECT_TRUE(tma_can_read(group)) << "group " << index << " would be left to a kernel that is not launched";
    }
    add_tiles(group, problem.groups.grouping, kernels, written);
    if (problem.groups.has_offsets()) begin = end;
  }
  if (problem.groups.has_tail()) {
    const Problem tail = group_of(problem, static_cast<int>(sizes.size()), begin, static_cast<int>(problem.axis()));
    add_tiles(tail, problem.groups.grouping, kernels, written);
  }
  return written;
}

Addresses output_elements(const rig::GroupedTrial& trial, const rig::Sizes& sizes) {
  Addresses elements;
  const auto add = [&](const plumb_matrix& matrix, std::int64_t batch, std::int64_t rows) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t col = 0; col < matrix.cols; ++col) {
        elements.push_back(rig::Elements{matrix}.address({batch, row, col}));
      }
    }
  };
  const plumb_matrix& d = trial.args.d;
  for (const plumb_group& x : trial.entries)
    add({x.d, d.dtype, 1, x.m, x.n, 0, x.d_row_stride, x.d_col_stride}, 0, x.m);
  for (std::int64_t batch = 0; batch < d.batch; ++batch) {
    add(d, batch, trial.groups.grouping == PLUMB_MASKED ? sizes[batch] : d.rows);
  }
  return elements;
}

TEST(GroupedSchedule, CoversEveryOutputElementOnce) {
  rig::Dice dice(10);
  for (int turn = 0; turn < 300; ++turn) {
    const plumb_grouping grouping = rig::kGroupings[turn % rig::kGroupings.size()];
    const auto oddness = dice.pick({rig::Oddness::aligned, rig::Oddness::aligned, rig::Oddness::wild});
    const rig::GroupedCase problem = rig::random_grouped_case(dice, grouping, oddness, 2e7);
    const rig::GroupedTrial trial(problem);
    const GroupKernels kernels{problem.base.input != PLUMB_F32 && !dice.one_in(4), dice.pick({1, 2, 2})};
    Addresses written = written_by_tiles(trial, problem.sizes, kernels);
    Addresses wanted = output_elements(trial, problem.sizes);
    std::ranges::sort(written);
    std::ranges::sort(wanted);
    ASSERT_TRUE(written == wanted) << written.size() << " stores for " << wanted.size() << " elements\n"
                                   << trial.description();
  }
}

}  // namespace
}  // namespace plumb::detail
