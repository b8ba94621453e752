// INT4, and FP4 whose scales lie as checkpoints have them. These are small enough for the simulator too.
#include <span>

#include "rig/conversion_trial.hpp"
#include "rig/scaled_trial.hpp"

namespace plumb::rig {
namespace {

using FourBit = RigTest;

constexpr plumb_dtype kHalves[] = {PLUMB_BF16, PLUMB_F16};
constexpr int kGroups[] = {32, 64, 128, 0};

std::string kernel_of(const ScaledCase& problem) {
  plumb_plan_info plan{.size = sizeof plan};
  throw_if_failed(ScaledTrial(problem).explain(&plan));
  return plan.kernel;
}

ScaledCase on_few_multiprocessors(ScaledCase problem, int count) {
  problem.base.sm_limit = count;
  problem.base.wide_d = true;
  return problem;
}

/// Streamed with either width of band, and then in each of Hopper's tiles: the rows, and the weights' rows.
constexpr std::pair<int, int> kShapes[] = {{3, 48},   {13, 32},  {20, 130},  {30, 250},
                                           {60, 100}, {60, 250}, {120, 120}, {250, 128}};

/// The words round a row's scales and zero points start at every skew.
Storage off_the_grid(int turn) { return {.offset = turn % 4, .place = Place::last, .pad = turn / 4 % 3}; }

TEST_F(FourBit, Int4InEveryFormAndTile) {
  int turn = 0;
  for (const int group : kGroups) {
    for (const auto& [m, n] : kShapes) {
      for (const plumb_dtype type : kHalves) {
        Coding weights = int4(group, kHalves[turn / 2 % 2], static_cast<Zeros>(turn % 3));
        if (turn % 5 < 3) weights.scales = off_the_grid(turn);
        ++turn;
        expect_right(on_few_multiprocessors(scaled({plain(type), weights}, m, n, m <= 16 ? 800 : 354), 1));
      }
    }
    turn += 3;
  }
}

TEST_F(FourBit, Int4IsStreamedInPlace) {
  for (const int group : kGroups) {
    for (const plumb_dtype type : kHalves) {
      for (const int m : {2, 16}) {
        Coding weights = int4(group, kHalves[m / 16], type == PLUMB_F16 ? Zeros::nibbles : Zeros::bytes);
        weights.scales.offset = group == 32 ? 0 : 1;
        const ScaledCase problem =
            placed(on_few_multiprocessors(scaled({plain(type), weights}, m, 80, 1152), 2), Place::last);
        EXPECT_TRUE(backend::device() == PLUMB_HOST || kernel_of(problem).starts_with("stream-")) << kernel_of(problem);
        expect_right(problem);
      }
    }
    expect_right(on_few_multiprocessors(scaled({plain(PLUMB_BF16), int4(group)}, 5, 32, 4224), 4));  // K is split.
  }
}

/// Hopper streams them with its dense kernel.
TEST_F(FourBit, ScalesInWholeWordsAreStreamed) {
  struct Size {
    int rows, weights, k, multiprocessors;
  };
  // Each count of rows that the copies tell apart; several tiles in a round, and a last round with fewer; more rounds
  // than a warp holds sums of, in either width; and splits of K, of which the last has an idle warp.
  constexpr Size kSizes[] = {{1, 48, 512, 1},    {3, 336, 1536, 2}, {7, 256, 3584, 1},
                             {13, 144, 4096, 1}, {16, 80, 2560, 2}, {9, 48, 8704, 4}};
  std::vector<Coding> codings{coded(PLUMB_NVFP4), coded(PLUMB_MXFP4), int4(128), int4(128, PLUMB_F16)};
  for (const int group : {32, 64, 128}) codings.push_back(int4(group, kHalves[group / 64 % 2], Zeros::bytes));
  const bool on_hopper =
      kernel_of(scaled({plain(PLUMB_BF16), int4(128)}, 64, 120, 256)).find("hopper") != std::string::npos;
  int turn = 0;
  for (const Coding& weights : codings) {
    for (const auto& [rows, n, k, multiprocessors] : kSizes) {
      // Without zero points, K may end within a slice, and within a word of its groups' zero points.
      const int depth = k - (weights.zeros == Zeros::none && turn % 3 == 1 ? (weights.is_fp4() ? 128 : 256) : 0);
      const Coding values = plain(kHalves[turn % 5 % 2]);
      ScaledCase problem =
          turn % 4 == 3 ? scaled({weights, values}, n, rows, depth) : scaled({values, weights}, rows, n, depth);
      problem.base.sm_limit = multiprocessors;
      if (turn % 7 == 2) problem.base = with_every_input(problem.base);
      problem.base.wide_d = turn++ % 3 == 0;
      problem = placed(problem, Place::last);
      EXPECT_EQ(kernel_of(problem).starts_with("stream-dense"), on_hopper) << kernel_of(problem);
      expect_right(problem);
    }
  }
}

TEST_F(FourBit, Int4InGroups) {
  int turn = 0;
  for (const int group : kGroups) {
    for (const int grouping : {PLUMB_SPLIT_M, PLUMB_SPLIT_N, PLUMB_MASKED}) {
      for (const Sizes& sizes : {Sizes{3, 0, 11}, Sizes{13, 30, 0, 50}, Sizes{150, 0, 110}}) {
        Pair pair{plain(kHalves[turn % 2]), int4(group, kHalves[turn / 2 % 2], static_cast<Zeros>(turn / 3 % 3))};
        pair.b.scales = off_the_grid(turn);
        if (turn++ % 7 == 6) std::swap(pair.a, pair.b);  // The groups divide the weights.
        expect_right(on_few_multiprocessors(scaled_groups(pair, grouping, sizes, 144, 320), 2));
      }
    }
  }
}

TEST_F(FourBit, Int4OverALongKInPassesAndSplits) {
  for (const int group : kGroups) {
    Coding weights = int4(group, PLUMB_BF16, Zeros::nibbles);
    weights.scales.order = group == 64 ? Order::col : Order::row;
    expect_right(on_few_multiprocessors(scaled({plain(PLUMB_BF16), weights}, 24, 70, 2304), 4));
  }
}

/// Each row of the weights has a power of two in this range.
ScaledCase with_scales(Coding activations, plumb_dtype type, int first, int last, int m) {
  Coding weights = int4(64, type, Zeros::bytes);
  weights.first_scale = first;
  weights.last_scale = last;
  return on_few_multiprocessors(scaled({activations, weights}, m, 144, 128), 2);
}

TEST_F(FourBit, Int4WithEveryScale) {
  for (const int m : {4, 40, 200}) {
    for (const plumb_dtype type : kHalves) {
      expect_right(with_scales({.type = type, .exponent = 13}, PLUMB_BF16, -133, 0, m));
      expect_right(with_scales({.type = type, .exponent = -14}, PLUMB_BF16, 0, 119, m));
      expect_right(with_scales(plain(type), PLUMB_F16, -24, 8, m));
      expect_right(with_scales(plain(type), PLUMB_F16, 5, 15, m));  // The weights are beyond FP16.
    }
  }
}

TEST_F(FourBit, Int4WeightsAreRoundedOnce) {
  if (backend::device() == PLUMB_HOST) GTEST_SKIP() << "the CPU does not round them";
  for (const auto& [type, scales] :
       {std::pair{PLUMB_BF16, PLUMB_BF16}, {PLUMB_BF16, PLUMB_F16}, {PLUMB_F16, PLUMB_F16}}) {
    const Coding weights = int4(32, scales, Zeros::nibbles);
    ScaledCase problem = on_few_multiprocessors(scaled({plain(type), weights}, 40, 130, 96), 2);
    problem.b.rounded_to = kernel_of(problem).starts_with("hopper") ? type : PLUMB_BF16;
    problem.base.values = Fill::reals;
    expect_right(problem);
  }
}

TEST_F(FourBit, Int4IsQuantisedAsOnTheCpu) {
  int turn = 0;
  for (const int group : kGroups) {
    for (const plumb_dtype type : {PLUMB_BF16, PLUMB_F16, PLUMB_F32}) {
      ConversionCase problem{.coding = int4(group, kHalves[turn % 2]),
                             .rows = 37,
                             .k = group == 0 ? 330 : 384,
                             .batch = 2,
                             .type = type,
                             .special = true};
      if (++turn % 4 == 0) problem.values = problem.codes = problem.coding.scales = {.order = Order::col, .offset = 1};
      expect_same_bits(problem);
    }
  }
}

/// Weights whose scales take each of Hopper's paths: for MXFP4 the small, the large, and outliers beside FP16.
std::vector<Coding> weights_on_every_path() {
  Coding mxfp4 = coded(PLUMB_MXFP4), huge = int4(64, PLUMB_F16, Zeros::bytes);
  std::tie(mxfp4.first_scale, mxfp4.last_scale) = std::pair(95, 145);
  std::tie(huge.first_scale, huge.last_scale) = std::pair(5, 15);
  return {coded(PLUMB_NVFP4), mxfp4, int4(32, PLUMB_BF16, Zeros::nibbles), huge};
}

TEST_F(FourBit, RowsArePermutedBesideManyWeightsIfThereIsRoom) {
  if (!kernel_of(scaled({plain(PLUMB_BF16), coded(PLUMB_NVFP4)}, 40, 120, 256)).starts_with("hopper"))
    GTEST_SKIP() << "only Hopper's kernels gain from it";
  int turn = 0;
  for (const Coding& weights : weights_on_every_path()) {
    for (const plumb_dtype type : kHalves) {
      for (const int m : {20, 60, 120}) {
        const int k = ++turn % 2 == 0 ? 2560 : 2592;              // With aligned scales, or with a ragged last step.
        const int n = weights.format == PLUMB_INT4 ? 1010 : 630;  // INT4 gains less.
        ScaledCase problem = on_few_multiprocessors(scaled({plain(type), weights}, m, n, k), 1);
        EXPECT_TRUE(kernel_of(problem).ends_with("permuted")) << kernel_of(problem);
        expect_right(problem);
        problem.base.workspace = Workspace::none;
        if (m == 20) expect_right(problem);
      }
    }
  }
}

TEST_F(FourBit, Fp4IsDecodedExactlyBesideManyRows) {
  int turn = 0;
  const auto expect_exact = [&](Coding rows, plumb_format format, int first_scale, int last_scale) {
    Coding weights = coded(format);
    std::tie(weights.first_scale, weights.last_scale) = std::pair(first_scale, last_scale);
    weights.scales = off_the_grid(++turn);
    const ScaledCase problem = on_few_multiprocessors(scaled({rows, weights}, 2049, 127, 96), turn % 2);
    EXPECT_TRUE(backend::device() == PLUMB_HOST || kernel_of(problem).find("dequantise") != std::string::npos);
    expect_right(problem);
  };
  expect_exact(plain(PLUMB_BF16), PLUMB_NVFP4, 0, 0x7E);
  expect_exact(plain(PLUMB_F16), PLUMB_NVFP4, 0x80, 0xFE);
  expect_exact({.exponent = 13}, PLUMB_MXFP4, 0, 126);
  expect_exact({.exponent = -14}, PLUMB_MXFP4, 127, 252);
}

TEST_F(FourBit, GroupsOfEveryWidth) {
  int turn = 0;
  for (const Coding& weights : weights_on_every_path()) {
    for (const plumb_dtype type : kHalves) {
      for (const Sizes& sizes : {Sizes{9, 30, 0, 40, 60}, Sizes{50, 90, 120}, Sizes{100, 150, 180, 250}}) {
        const bool wide = sizes.size() == 4;
        const int k = wide ? 288 : (++turn % 3 == 0 ? 1024 : 800);
        const ScaledCase problem =
            on_few_multiprocessors(scaled_groups({plain(type), weights}, PLUMB_SPLIT_M, sizes, wide ? 48 : 128, k), 1);
        const std::string kernel = kernel_of(problem);
        EXPECT_EQ(kernel.ends_with("permuted"), kernel.starts_with("hopper") && !wide) << kernel;
        expect_right(problem);
      }
    }
  }
}

TEST_F(FourBit, Fp4ScalesAreReadAtAnyAddressAndPitch) {
  int turn = 0;
  for (const plumb_format format : {PLUMB_NVFP4, PLUMB_MXFP4}) {
    for (const plumb_dtype type : kHalves) {
      Pair pair{plain(type), coded(format)};
      for (const auto& [m, n] : std::span(kShapes).subspan(2)) {
        pair.b.scales = off_the_grid(turn++);
        const ScaledCase problem = on_few_multiprocessors(scaled(pair, m, n, 352), 1);
        EXPECT_EQ(kernel_of(problem).find("repack"), std::string::npos);
        expect_right(problem);
      }
      // Some of these are outliers beside FP16.
      std::tie(pair.b.first_scale, pair.b.last_scale) = format == PLUMB_MXFP4 ? std::pair(95, 145) : std::pair(0, -1);
      for (const Sizes& sizes : {Sizes{13, 30, 0, 50}, Sizes{150, 0, 110}}) {
        pair.b.scales = off_the_grid(turn++);
        expect_right(on_few_multiprocessors(scaled_groups(pair, PLUMB_SPLIT_M, sizes, 144, 352), 2));
      }
    }
  }
}

}  // namespace
}  // namespace plumb::rig
