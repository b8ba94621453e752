#include "rig/grouped_case.hpp"

#include <algorithm>

namespace plumb::rig {

const char* name_of(plumb_grouping grouping) {
  return std::array{"split M", "split N", "split K", "masked", "list", "host list"}[grouping - PLUMB_SPLIT_M];
}

GroupedCase grouped(plumb_grouping grouping, Sizes sizes, std::int64_t other, std::int64_t depth) {
  Case base{.n = other, .k = depth};
  // The transposed forward product, and the weight gradient, have row-major activations too.
  if (grouping == PLUMB_SPLIT_N) base = with_layout({.m = other, .k = depth}, 6);
  if (grouping == PLUMB_SPLIT_K) base = with_layout({.m = depth, .n = other}, 1);
  return {grouping, std::move(sizes), base};
}

Case with_aligned_lines(Case problem) {
  for (Storage* storage : {&problem.a, &problem.b, &problem.c, &problem.d, &problem.bias_storage}) storage->align = 8;
  return problem;
}

Sizes random_sizes(Dice& dice, std::int64_t count, std::int64_t largest) {
  Sizes sizes(count);
  for (std::int64_t& size : sizes) size = dice.one_in(4) ? 0 : dice.between(1, largest);
  return sizes;
}

GroupedCase random_grouped_case(Dice& dice, plumb_grouping grouping, Oddness oddness, double work) {
  const std::int64_t count = dice.pick({1, 2, 3, 5, 8, 33});
  GroupedCase problem{.grouping = grouping, .base = random_case(dice, oddness, std::max(work / count, 3e5))};
  Case& base = problem.base;
  base.workspace = Workspace::exact;
  const std::int64_t across = grouping == PLUMB_SPLIT_N ? base.n : base.m;
  problem.sizes = random_sizes(dice, count, grouping == PLUMB_SPLIT_K ? base.k : across);
  if (oddness == Oddness::aligned && dice.one_in(2)) {
    for (std::int64_t& size : problem.sizes) size = (size + 7) / 8 * 8;
  }
  problem.tail = dice.pick({0, 0, 1, 8, 70});
  problem.index_bytes = dice.pick({4, 8});
  problem.has_status = !dice.one_in(4);
  problem.vary = [oddness](int index, Case& member) {
    Dice own(member.seed + index);
    Case shape = member;
    if (own.one_in(2)) shape.n = own.between(0, member.n);
    if (own.one_in(2)) shape.k = own.between(0, member.k);
    if (own.one_in(4)) return;
    member = random_features(own, own.one_in(2) ? oddness : Oddness::aligned, shape);
  };
  return problem;
}

std::vector<GroupedCase> two_cases_per_grouping() {
  std::vector<GroupedCase> problems;
  for (const plumb_grouping grouping : kGroupings) {
    GroupedCase problem = grouped(grouping, {40, 0, 3, 133, 8}, 136, 72);
    problem.tail = 16;
    problems.push_back(problem);
    // Offsets now split a contiguous dimension, so groups that start at 43 are off the 16-byte grid.
    if (!problem.is_list()) problem.base = with_layout(problem.base, grouping == PLUMB_SPLIT_M ? 7 : 0);
    if (grouping == PLUMB_MASKED) problem.base.a.batch_pad = 4;
    problem.vary = [](int index, Case& member) { member.a.offset = index % 2; };
    problems.push_back(problem);
  }
  return problems;
}

}  // namespace plumb::rig
