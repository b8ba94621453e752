#include "api/overlap.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

#include "api/overlap_index.hpp"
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

/// A piece of a matrix of 2-byte elements, which may skip rows or columns.
Footprint random_slice(rig::Dice& dice) {
  constexpr std::int64_t kPitch = 400;
  return {static_cast<std::uintptr_t>(2 * dice.between(0, 4000)),
          2,
          {dice.pick({1, 1, 2}) * kPitch, dice.pick({2, 2, 6}), 7 * kPitch},
          {dice.between(0, 5), dice.between(0, 3), dice.pick({0, 0, 1})}};
}

TEST(OverlapIndex, AgreesWithTryingEachView) {
  rig::Dice dice(2);
  int found = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<Footprint> views(dice.between(0, 100));
    for (Footprint& view : views) view = trial % 4 == 0 ? random_view(dice) : random_slice(dice);
    const OverlapIndex index(views);
    for (std::size_t own = 0; own < views.size(); ++own) {
      const auto meets = [&](const Footprint& view) {
        return &view != &views[own] && overlap(view, views[own]) == Overlap::yes;
      };
      const auto other = index.find(views[own], own);
      ASSERT_EQ(other.has_value(), std::ranges::any_of(views, meets)) << trial;
      ASSERT_TRUE(!other || meets(views[*other])) << trial;
      found += other ? 1 : -1;
    }
  }
  EXPECT_LT(std::abs(found), 10'000) << "nearly all answers were the same";
}

// Trying every pair would take minutes.
TEST(OverlapIndex, SearchesManySlicesOfOneMatrixQuickly) {
  constexpr std::int64_t kCount = 50'000, kPitch = 8 * kCount;
  const auto at = [](std::int64_t row, std::int64_t byte) { return static_cast<std::uintptr_t>(row * kPitch + byte); };
  const std::function<Footprint(std::int64_t)> layouts[] = {
      [&](auto i) -> Footprint { return {at(0, 8 * i), 2, {0, kPitch, 2}, {0, 999, i % 4}}; },
      [&](auto i) -> Footprint { return {at(i * 7919 % 500, 8 * i), 2, {0, 2, kPitch}, {0, 3, 499}}; },
      [&](auto i) -> Footprint { return {at(0, 8 * i), 2, {0, (1 + i % 2) * kPitch, 2}, {0, 999, 3}}; },
      [&](auto i) -> Footprint { return {at(0, 2 * i), 2, {0, kPitch + 6, 2 * kCount}, {0, 999, 3}}; },
      [&](auto i) -> Footprint { return {at(i / 5000 * 16, i % 5000 * 80), 2, {0, kPitch, 2}, {0, 15, 39}}; }};
  const auto start = std::chrono::steady_clock::now();
  for (const auto& layout : layouts) {
    std::vector<Footprint> views(kCount);
    for (std::int64_t i = 0; i < kCount; ++i) views[i] = layout(i);
    const OverlapIndex index(views);
    for (std::size_t own = 0; own < views.size(); ++own) {
      ASSERT_FALSE(index.find(views[own], own)) << own;
      ASSERT_EQ(index.find({views[own].lowest + views[own].span() - 1, 1}), own);
    }
    ASSERT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(30));
  }
}

}  // namespace
}  // namespace plumb::detail
