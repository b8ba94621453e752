// Groups that are empty, tiny, many or wrongly described, on any back end.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "rig/grouped_trial.hpp"

namespace plumb::rig {
namespace {

using GroupedSizes = RigTest;
using GroupedBadSizes = RigTest;
using GroupedFieldCases = RigTest;

constexpr std::array kSplits{PLUMB_SPLIT_M, PLUMB_SPLIT_N, PLUMB_SPLIT_K};

TEST_F(GroupedSizes, NoGroupsOrOnlyEmptyOnes) {
  for (const plumb_grouping grouping : kGroupings) {
    for (const int count : {0, 1, 5}) {
      for (const int tail : {0, 24, 131}) {
        GroupedCase problem = grouped(grouping, Sizes(count), 136, 72);
        problem.tail = tail;
        expect_right(problem);
        problem.base = with_every_input(problem.base);
        expect_right(problem);
      }
    }
  }
}

// An operand without elements is null. Without an output, the status is still written.
TEST_F(GroupedSizes, TheOtherExtentsAreZero) {
  for (const plumb_grouping grouping : kGroupings) {
    for (const auto& [other, depth] : {std::pair{136, 0}, {0, 72}, {0, 0}}) {
      GroupedCase problem = grouped(grouping, {8, 0, 131}, other, depth);
      problem.tail = 5;
      expect_right(problem);
      problem.base = with_every_input(problem.base);
      expect_right(problem);
    }
  }
}

// An extent of 1 has no stride to tell its layout by.
TEST_F(GroupedSizes, ExtentsOfOne) {
  for (const plumb_grouping grouping : kGroupings) {
    for (int ones = 1; ones < 8; ++ones) {
      const Sizes sizes = (ones & 1) != 0 ? Sizes{0, 1, 0} : Sizes{8, 1, 23};
      GroupedCase problem = grouped(grouping, sizes, (ones & 2) != 0 ? 1 : 40, (ones & 4) != 0 ? 1 : 72);
      problem.base = with_every_input(problem.base);
      expect_right(problem);
      problem.base = with_aligned_lines(problem.base);
      expect_right(problem);
    }
  }
}

TEST_F(GroupedSizes, OneToSeventeen) {
  Sizes sizes(17);
  std::iota(sizes.begin(), sizes.end(), 1);
  for (const plumb_grouping grouping : kGroupings) {
    for (const int other : {8, 136}) expect_right(grouped(grouping, sizes, other, 72));
  }
}

TEST_F(GroupedSizes, AnyNumberOfGroups) {
  Dice dice(5);
  for (const plumb_grouping grouping : kGroupings) {
    for (const int count : {1, 31, 32, 33, 255, 256, 257, 1024, 2048, 70'000}) {
      GroupedCase problem = grouped(grouping, random_sizes(dice, count, count > 257 ? 2 : 9), 8, 8);
      // Most of a great many are empty, which keeps the rig's tables small.
      for (int index = 0; count > 2048 && index < count; ++index) problem.sizes[index] *= index % 7 == 0 ? 1 : 0;
      problem.sizes.back() = 3;
      problem.index_bytes = count % 2 == 0 ? 4 : 8;
      problem.tail = 1;
      expect_right(problem);
    }
  }
}

/// Without a status word, the CPU names the cause and writes nothing, and a GPU writes NaN throughout.
void expect_loud(const GroupedTrial& trial, const char* cause) {
  expect_no_faults(trial, "", [&]() -> std::string {
    trial.prepare();
    const plumb_status status =
        plumb_grouped_mm(&trial.args, &trial.groups, trial.workspace, trial.workspace_bytes, backend::main_stream());
    if (backend::device() != PLUMB_HOST) return status == PLUMB_OK && trial.output_is_nan() ? "" : "not all is NaN\n";
    const bool named = status == PLUMB_INVALID_ARGUMENT && std::string(plumb_last_error()).starts_with(cause);
    return named && trial.output_is_untouched() ? "" : "it was not refused by name\n";
  });
}

/// The axis has 96 elements. Both widths of index are tried where the values fit.
void expect_clamped(plumb_grouping grouping, const Sizes& given, const Sizes& meant) {
  GroupedCase problem = grouped(grouping, meant, 40, 72);
  const std::int64_t used =
      grouping == PLUMB_MASKED ? std::ranges::max(meant) : std::reduce(meant.begin(), meant.end());
  problem.tail = 96 - used;
  problem.bad_indices = given;
  problem.base = placed(problem.base, Place::last);
  problem.index_bytes = 8;
  expect_right(problem);
  if (!std::ranges::all_of(given, [](std::int64_t index) { return std::in_range<std::int32_t>(index); })) return;
  problem.index_bytes = 4;
  problem.base = placed(problem.base, Place::first);
  expect_right(problem);
  problem.has_status = false;
  for (const bool invariant : {false, true}) {  // With it, no kernel reads the offsets but the set-up kernel.
    problem.base.batch_invariant = invariant;
    expect_loud(GroupedTrial(problem), grouping == PLUMB_MASKED ? "count " : "offset ");
  }
}

constexpr std::int64_t kMax32 = std::numeric_limits<std::int32_t>::max();
constexpr std::int64_t kMax64 = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kWraps = std::int64_t{1} << 32;  // Looks harmless once it is narrowed.

TEST_F(GroupedBadSizes, OffsetsAreClamped) {
  for (const plumb_grouping grouping : kSplits) {
    expect_clamped(grouping, {40, 16, 24, 50}, {40, 0, 0, 10});
    expect_clamped(grouping, {8, 48, 47}, {8, 40, 0});
    expect_clamped(grouping, {-1, 8, 20}, {0, 8, 12});
    expect_clamped(grouping, {8, 16, 97}, {8, 8, 80});
    expect_clamped(grouping, {8, kMax32, 16, -kMax32 - 1}, {8, 88, 0, 0});
    expect_clamped(grouping, {-kWraps + 8, 16, kWraps + 24}, {0, 16, 80});
    expect_clamped(grouping, {-kMax64 - 1, kMax64}, {0, 96});
  }
}

TEST_F(GroupedBadSizes, CountsAreClamped) {
  expect_clamped(PLUMB_MASKED, {5, -1, 96}, {5, 0, 96});
  expect_clamped(PLUMB_MASKED, {5, 0, 97}, {5, 0, 96});
  expect_clamped(PLUMB_MASKED, {-kMax32 - 1, 7, kMax32}, {0, 7, 96});
  expect_clamped(PLUMB_MASKED, {kWraps + 8, -kWraps + 8, -kMax64 - 1, kMax64}, {96, 0, 0, 96});
}

// The running maximum must cross warps and blocks.
TEST_F(GroupedBadSizes, OneEarlyOffsetOutranksThousands) {
  for (const plumb_grouping grouping : kSplits) {
    Sizes given(3000, 16);
    Sizes meant(3000, 0);
    meant[0] = 16;
    given[30] = 56;
    meant[30] = 40;
    given.back() = 64;
    meant.back() = 8;
    GroupedCase problem = grouped(grouping, meant, 8, 8);
    problem.bad_indices = given;
    expect_right(problem);
    problem.has_status = false;
    expect_loud(GroupedTrial(problem), "offset 31 is 16, but its group begins at 56");
  }
}

TEST_F(GroupedBadSizes, OffsetsMustBeThoseThatWereQuantisedWith) {
  for (const bool same : {true, false}) {
    const std::array<std::int64_t, 3> quantized_with{8, same ? 24 : 16, 40};
    const Window copy(sizeof quantized_with, Place::last);
    backend::upload(copy.address(), quantized_with.data(), copy.bytes(), backend::main_stream());
    GroupedTrial trial(grouped(PLUMB_SPLIT_K, {8, 16, 16}, 40, 72));
    trial.groups.b_offsets = copy.pointer();
    trial.groups.b_index_bytes = 8;
    trial.prepare();
    trial.launch();
    EXPECT_EQ(trial.faults().substr(0, 15), same ? "" : "the status is 4");
    trial.groups.status = nullptr;
    if (!same) expect_loud(trial, "offset 1 is 24, but b was quantised with 16");
  }
}

TEST_F(GroupedBadSizes, AreReportedEvenWithoutAnOutput) {
  GroupedCase problem = grouped(PLUMB_SPLIT_M, {0, 0}, 40, 72);
  problem.bad_indices = {0, 1};
  expect_right(problem);
}

TEST_F(GroupedBadSizes, EntriesAreSkipped) {
  using Entry = plumb_group&;
  static constexpr auto kOneByteOn = [](const void* data) { return static_cast<char*>(const_cast<void*>(data)) + 1; };
  const std::initializer_list<void (*)(Entry)> spoilers = {
      [](Entry x) { x.m = -1; },
      [](Entry x) { x.n = -kMax64 - 1; },
      [](Entry x) { x.k = -8; },
      [](Entry x) { x.m = (1 << 30) + 1; },
      [](Entry x) { x.n += kWraps; },
      [](Entry x) { x.k = kMax64; },
      [](Entry x) { x.m = x.n = 1 << 30; },
      [](Entry x) { x.a = nullptr; },
      [](Entry x) { x.b = nullptr; },
      [](Entry x) { x.d = nullptr; },
      [](Entry x) { x.a = kOneByteOn(x.a); },
      [](Entry x) { x.b = kOneByteOn(x.b); },
      [](Entry x) { x.c = kOneByteOn(x.c); },
      [](Entry x) { x.d = kOneByteOn(x.d); },
      [](Entry x) { x.bias = kOneByteOn(x.bias); },
      [](Entry x) { x.alpha.data = kOneByteOn(x.alpha.data); },
      [](Entry x) { x.beta.dtype = 9; },
      [](Entry x) { x.beta.dtype = 256 + PLUMB_F32; },
      [](Entry x) { x.alpha.dtype = PLUMB_NO_DTYPE; },
  };
  int turn = 0;
  for (const auto spoiler : spoilers) {
    SCOPED_TRACE("spoiler " + std::to_string(turn));
    GroupedCase problem = grouped(PLUMB_LIST, {24, 40, 3}, 40, 72);
    problem.base = with_every_input(problem.base);
    problem.spoil = [spoiler, victim = turn++ % 3](int index, Entry entry) {
      if (index == victim) spoiler(entry);
      return index == victim;
    };
    expect_right(problem);
  }
}

// cutlass#2674, pytorch#172439.
TEST_F(GroupedFieldCases, GroupsWithoutDepthGiveZerosOrTheAddend) {
  for (int layout = 0; layout < kLayouts; ++layout) {
    GroupedCase problem{PLUMB_SPLIT_K, {0, 8, 8, 0, 16}, with_layout({.m = 16, .n = 16}, layout)};
    expect_right(problem);
    problem.base.addend = Addend::separate;
    problem.base.beta = 2;
    expect_right(problem);
  }
}

// pytorch#192497.
TEST_F(GroupedFieldCases, EveryGroupIsEmptyAndSoIsK) {
  expect_right(GroupedCase{PLUMB_SPLIT_M, {0, 0, 0, 0}, {.n = 256, .k = 0}, 224});
  expect_right(GroupedCase{PLUMB_SPLIT_K, {0, 0, 0, 0}, {.m = 224, .n = 256}});
}

// pytorch#193633.
TEST_F(GroupedFieldCases, RowsPastTheLastOffset) {
  for (const plumb_grouping grouping : kSplits) {
    GroupedCase problem = grouped(grouping, {16, 0, 64, 120}, 64, 64);
    problem.tail = 56;
    expect_right(problem);
    problem.base.addend = Addend::in_place;
    problem.base.beta = 1;
    expect_right(problem);
  }
}

// DeepGEMM#268.
TEST_F(GroupedFieldCases, SmallMaskedGroupsNeedNoPadding) {
  for (const int rows : {8, 16, 32}) expect_right(grouped(PLUMB_MASKED, {1, rows, 0, rows - 1, rows}, 136, 128));
}

// llama.cpp#27792.
TEST_F(GroupedFieldCases, TheLastExpertHasOneRowAtTheEndOfMemory) {
  for (const plumb_grouping grouping : kGroupings) {
    GroupedCase problem = grouped(grouping, {128, 1}, 136, 64);
    problem.base.bias = Bias::row;
    problem.base = placed(problem.base, Place::last);
    expect_right(problem);
  }
}

}  // namespace
}  // namespace plumb::rig
