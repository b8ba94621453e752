// A subset small enough for compute-sanitizer, and for kernels built with -G.
#include "rig/grouped_trial.hpp"

namespace plumb::rig {
namespace {

using SanitizeGrouped = RigTest;

TEST_F(SanitizeGrouped, EachGrouping) {
  for (GroupedCase problem : two_cases_per_grouping()) {
    expect_right(problem);
    problem.base = placed(with_every_input(problem.base), Place::last);
    problem.base.wide_d = true;
    expect_right(problem);
  }
}

TEST_F(SanitizeGrouped, SeveralTilesForEachBlock) {
  for (const plumb_grouping grouping : kGroupings) {
    GroupedCase problem = grouped(grouping, {1, 300, 0, 17, 100, 200}, 264, 392);
    problem.base.sm_limit = 4;
    expect_right(problem);
  }
}

TEST_F(SanitizeGrouped, BadOffsets) {
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_SPLIT_N, PLUMB_SPLIT_K}) {
    GroupedCase problem = grouped(grouping, {0, 40, 0, 56}, 40, 72);
    problem.bad_indices = {-8, 40, 16, 1 << 30};
    expect_right(problem);
  }
}

TEST_F(SanitizeGrouped, Random) {
  Dice dice(8);
  for (const Oddness oddness : {Oddness::aligned, Oddness::odd, Oddness::wild}) {
    for (const plumb_grouping grouping : kGroupings) expect_right(random_grouped_case(dice, grouping, oddness, 1e7));
  }
}

}  // namespace
}  // namespace plumb::rig
