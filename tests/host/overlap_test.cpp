#include "plan/overlap.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "rig/case.hpp"

namespace plumb::detail {
namespace {

Footprint random_view(rig::Dice& dice) {
  Footprint view{.element_bytes = dice.pick({2, 4})};
  view.lowest = dice.between(0, 20) * view.element_bytes;
  for (int i = 0; i < 3; ++i) {
    view.step[i] = dice.between(0, 24) * view.element_bytes;
    view.last[i] = dice.between(0, 3);
  }
  return view;
}

/// How many elements hold each byte.
std::vector<int> coverage(const Footprint& view) {
  std::vector<int> counts(1024);
  for (int i = 0; i <= view.last[0]; ++i) {
    for (int j = 0; j <= view.last[1]; ++j) {
      for (int k = 0; k <= view.last[2]; ++k) {
        const std::size_t first = view.lowest + i * view.step[0] + j * view.step[1] + k * view.step[2];
        for (int byte = 0; byte < view.element_bytes; ++byte) ++counts[first + byte];
      }
    }
  }
  return counts;
}

TEST(Overlap, AgreesWithCountingBytes) {
  rig::Dice dice(1);
  int interleaved = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const Footprint first = random_view(dice);
    const Footprint second = random_view(dice);
    const std::vector<int> mine = coverage(first);
    const std::vector<int> theirs = coverage(second);
    const bool apart = std::ranges::equal(mine, theirs, [](int a, int b) { return a * b == 0; });
    ASSERT_EQ(overlap(first, second), apart ? Overlap::no : Overlap::yes) << trial;
    ASSERT_EQ(self_overlap(first), std::ranges::max(mine) > 1 ? Overlap::yes : Overlap::no) << trial;
    interleaved += apart && first.lowest < second.lowest && second.lowest < first.lowest + first.span();
  }
  EXPECT_GT(interleaved, 1000);
}

TEST(Overlap, DecidesHugeViewsOfOneArray) {
  constexpr std::int64_t kRows = 1'000'000'000;
  const Footprint left{0, 2, {0, 600, 2}, {0, kRows, 99}};
  EXPECT_EQ(overlap(left, {200, 2, {0, 600, 2}, {0, kRows, 199}}), Overlap::no);
  EXPECT_EQ(overlap(left, {200, 2, {0, 1200, 2}, {0, kRows / 2, 199}}), Overlap::no);
  EXPECT_EQ(overlap(left, {200, 2, {0, 600, 2}, {0, kRows, 200}}), Overlap::yes);
  EXPECT_EQ(overlap({0, 2, {0, 400, 4}, {0, kRows, 99}}, {2, 2, {0, 400, 4}, {0, kRows, 99}}), Overlap::no);
  EXPECT_EQ(self_overlap({0, 2, {2, 2 * kRows, 2000}, {999, 1000, kRows / 1000 - 1}}), Overlap::no);
}

TEST(Overlap, GivesUpRatherThanSearchForMinutes) {
  constexpr std::int64_t kRows = 1'000'000'000;
  EXPECT_EQ(overlap({0, 2, {0, 8, 0}, {0, kRows, 0}}, {2, 2, {0, 12, 0}, {0, kRows, 0}}), Overlap::undecided);
}

}  // namespace
}  // namespace plumb::detail
