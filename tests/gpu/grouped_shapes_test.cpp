// Grouped products too large for the CPU back end.
#include "rig/grouped_trial.hpp"

namespace plumb::rig {
namespace {

using GroupedShapes = RigTest;
using GroupedFieldCases = RigTest;

/// On and beside every width that a tile can have.
Sizes around_multiples_of_16() {
  Sizes sizes;
  for (int size = 16; size <= 304; size += 16) sizes.insert(sizes.end(), {size - 1, size, size + 1});
  return sizes;
}

TEST_F(GroupedShapes, EveryTileWidth) {
  for (const plumb_grouping grouping : kGroupings) {
    for (const int other : {8, 136, 384, 2880}) {
      expect_right(grouped(grouping, around_multiples_of_16(), other, 72));
    }
  }
}

TEST_F(GroupedShapes, EveryTileWidthInEveryLayout) {
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_SPLIT_N, PLUMB_SPLIT_K, PLUMB_MASKED, PLUMB_LIST}) {
    for (int layout = 0; layout < kLayouts; ++layout) {
      GroupedCase problem = grouped(grouping, around_multiples_of_16(), 264, 136);
      problem.base = with_aligned_lines(with_layout(problem.base, layout));
      problem.base.input = layout % 3 == 0 ? PLUMB_F16 : PLUMB_BF16;
      expect_right(problem);
      problem.base = with_every_input(problem.base);
      problem.base.wide_d = layout % 2 == 0;
      expect_right(problem);
    }
  }
}

TEST_F(GroupedShapes, ThousandsOfRowsBesideAFew) {
  for (const plumb_grouping grouping : kGroupings) {
    for (const int depth : {8, 64, 1096}) {
      GroupedCase problem = grouped(grouping, {2577, 1, 0, 4096, 513, 17, 1023}, 1160, depth);
      problem.tail = 700;
      expect_right(problem);
    }
  }
}

// Few blocks, so each goes from tile to tile through every change of width, depth and group.
TEST_F(GroupedShapes, EachBlockDoesManyTiles) {
  Dice dice(6);
  for (const plumb_grouping grouping : kGroupings) {
    for (const int depth : {8, 200, 1032}) {
      for (const int limit : {2, 7}) {
        GroupedCase problem = grouped(grouping, random_sizes(dice, 24, 300), 392, depth);
        problem.base.sm_limit = limit;
        problem.base.wide_d = limit == 7;
        problem.tail = 300;
        problem.vary = [](int index, Case& member) {
          member.n = std::array{392, 8, 128, 520}[index % 4];
          member.k = std::array<std::int64_t, 5>{member.k, 0, 64, member.k, 136}[index % 5];
          member = with_aligned_lines(with_layout(member, index % 3 == 2 ? index % kLayouts : 2));
        };
        expect_right(problem);
      }
    }
  }
}

TEST_F(GroupedShapes, DecodingWithLongSums) {
  Dice dice(7);
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_MASKED, PLUMB_LIST}) {
    GroupedCase problem = grouped(grouping, random_sizes(dice, 32, 4), 1536, 2880);
    problem.base.values = Fill::reals;
    expect_right(problem);
  }
}

TEST_F(GroupedShapes, SeventyThousandGroupsAndNoneEmpty) {
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_SPLIT_K}) {
    expect_right(grouped(grouping, Sizes(70'000, 1), 8, 8));
  }
}

// Groups lie more than 2^32 bytes, and 2^31 elements, apart.
TEST_F(GroupedShapes, OffsetsBeyond32Bits) {
  GroupedCase forward = grouped(PLUMB_SPLIT_M, {40, 0, 133}, 136, 72);
  forward.base.b.batch_pad = std::int64_t{1} << 30;
  expect_right(forward);
  GroupedCase gradient = grouped(PLUMB_SPLIT_K, {40, 0, 133}, 136, 72);
  gradient.base.d.batch_pad = std::int64_t{1} << 30;
  expect_right(gradient);
}

// cutlass#2674, pytorch#172439.
TEST_F(GroupedFieldCases, WeightGradientWithIdleExperts) {
  GroupedCase problem = grouped(PLUMB_SPLIT_K, {162, 0, 2577, 446, 0, 83}, 768, 2048);
  expect_right(problem);
  problem.base.wide_d = true;
  problem.base.addend = Addend::in_place;
  problem.base.beta = 1;
  expect_right(problem);
}

// cutlass#2547.
TEST_F(GroupedFieldCases, GroupsWithoutDepthHaveNullOperands) {
  GroupedCase problem = grouped(PLUMB_LIST, Sizes(4, 4096), 4096, 0);
  problem.vary = [](int index, Case& member) { member.k = std::array{0, 5120, 0, 2048}[index]; };
  expect_right(problem);
}

// DeepGEMM#268.
TEST_F(GroupedFieldCases, OneGroupOfOneRow) {
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_MASKED}) expect_right(grouped(grouping, {1}, 24576, 1536));
}

}  // namespace
}  // namespace plumb::rig
