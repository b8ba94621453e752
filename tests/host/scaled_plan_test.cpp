// What the planner, and the set-up kernel of a grouped product, decide for quantised operands.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <set>

#include "host/targets.hpp"
#include "plan/tuning.hpp"
#include "plumb/gemm/dense_schedule.hpp"
#include "steps/group_tiling.hpp"

namespace plumb::detail {
namespace {

constexpr Format kFp8Formats[] = {Format::fp8_tensor, Format::fp8_row, Format::fp8_1x128, Format::fp8_128x128};

/// X[M,K] * W[N,K]^T, in the form that the kernels read. Every tensor has an address of its own.
Problem linear(std::int64_t m, std::int64_t n, std::int64_t k, Format x, Format w) {
  const auto type = [](Format format, DType fp8) {
    if (format == Format::none) return DType::bf16;
    if (format == Format::int4) return DType::u4;
    return is_fp4(format) ? DType::e2m1 : fp8;
  };
  const std::int64_t pitch = round_up<16>(k).value();
  return {.m = m,
          .n = n,
          .k = k,
          .a = {1ULL << 40, 0, pitch, 1, type(x, DType::e5m2)},
          .b = {2ULL << 40, 0, 1, pitch, type(w, DType::e4m3)},
          .output = {.d = {3ULL << 40, 0, n, 1, DType::bf16}},
          .a_scaling = {.scales = {.address = 4ULL << 40}, .format = x},
          .b_scaling = {.scales = {.address = 5ULL << 40}, .format = w}};
}

Problem random_problem(std::mt19937& random, double largest_power) {
  const auto extent = [&] { return std::llround(std::exp2(largest_power * random() / std::mt19937::max())); };
  Format x = kFp8Formats[random() % 4];
  Format w = kFp8Formats[random() % 4];
  if (random() % 2 == 0) {
    x = Format::none;
    w = std::array{Format::nvfp4, Format::mxfp4, Format::int4}[random() % 3];
    if (is_in(w, kW4a8Weights) && random() % 3 == 0) x = Format::fp8_row;
  }
  if (random() % 2 == 0) std::swap(x, w);
  const std::int64_t m = extent();
  const std::int64_t n = extent();
  Problem problem = linear(m, n, 32 * extent(), x, w);
  Scaling& weights = is_4_bit(x) ? problem.a_scaling : problem.b_scaling;
  if (weights.format == Format::int4) weights.group_shift = kWholeRowShift;
  if (is_fp4(weights.format)) weights.scales = {6ULL << 40, 0, problem.k + (random() % 2 == 0 ? 0 : 1), 1, DType::e4m3};
  return problem;
}

TEST(ScaledPlan, OffersOnlyKernelsThatReadTheOperandsAndReachesThemAll) {
  std::mt19937 random(1);
  std::set<int> kernels;
  for (int trial = 0; trial < 200; ++trial) {
    Problem problem = random_problem(random, 13);
    problem.options.batch_invariant = trial % 4 == 0;
    const Profile profile = profile_of(problem, kH100);
    const bool fp8 = profile.reads == Reads::fp8_by_fp8;
    for (const Candidate& plan : candidates(profile)) {
      kernels.insert(plan.kernel);
      ASSERT_TRUE(plan.row().wgmma() && plan.row().loop_row().reads == profile.reads);
      ASSERT_EQ(plan.row().loop == Loop::wgmma_fp4, input_a(profile, plan).weight_scales.aligned && !problem.w4a8());
      ASSERT_TRUE(fp8 || (is_4_bit(input_a(profile, plan).format) && plan.tiling.cluster.n == 1));
      ASSERT_FALSE(plan.repack_a || plan.repack_b);
      ASSERT_LE(plan.tiling.cluster.tiles(), 2);
      ASSERT_EQ(plan.tiling.steps, ceil_div(problem.k, plan.row().tile_k));
      ASSERT_LE(plan.tiling.splits * plan.tiling.cluster.k, problem.options.batch_invariant ? 1 : plan.tiling.steps);
      ASSERT_TRUE(plan.clusters > 0 && std::isfinite(plan.microseconds) && plan.microseconds > 0);
    }
    ASSERT_TRUE(std::isfinite(fastest(profile, 0).microseconds)) << "no plan without workspace";
  }
  EXPECT_EQ(std::ssize(kernels), std::ranges::count_if(kKernels, [](const KernelRow& row) {
              return row.runs == kDense && row.wgmma() && row.scaled();
            }));
}

TEST(ScaledPlan, ScalesAreSharedOnlyWhereTheyAreTheSame) {
  const auto promotion = [](Format x, Format w, bool swap, std::int64_t first_column = 0) {
    return promotion_of(profile_of(linear(512, 512, 512, x, w).from(0, 0, first_column), kH100), {.swap = swap});
  };
  EXPECT_EQ(promotion(Format::fp8_1x128, Format::fp8_128x128, false), Promotion::by_row);
  EXPECT_EQ(promotion(Format::fp8_1x128, Format::fp8_128x128, false, 128), Promotion::by_row);
  EXPECT_EQ(promotion(Format::fp8_1x128, Format::fp8_128x128, false, 64), Promotion::by_element);
  EXPECT_EQ(promotion(Format::fp8_1x128, Format::fp8_128x128, true), Promotion::by_element);
  EXPECT_EQ(promotion(Format::fp8_128x128, Format::fp8_row, false), Promotion::by_element);
  // Only at_end rounds differently, so under batch_invariant it must not depend on the plan.
  for (const Format x : kFp8Formats) {
    for (const Format w : kFp8Formats) {
      for (const bool swap : {false, true})
        EXPECT_EQ(promotion(x, w, swap) == Promotion::at_end, scale_cols(x, 512) == 1 && scale_cols(w, 512) == 1);
    }
  }
}

/// Loads of scales are clamped to the end of their tile, so that must lie inside the operand for a filler too.
TEST(ScaledPlan, EveryTileEndsInsideItsOperands) {
  for (const ClusterShape cluster : {ClusterShape{2, 1}, ClusterShape{1, 2}}) {
    const Tiling tiling{.m = 257, .n = 130, .steps = 1, .tile_m = 128, .tile_n = 64, .cluster = cluster};
    const TileSchedule<PlainDivisor> schedule(tiling);
    for (int index = 0; index < 2 * tiling.items(); ++index) {
      const OutputTile tile = schedule.at(index / 2, index % 2).output;
      EXPECT_TRUE(tile.row + tile.rows > 0 && tile.row + tile.rows <= tiling.m) << index;
      EXPECT_TRUE(tile.col + tile.cols > 0 && tile.col + tile.cols <= tiling.n) << index;
    }
  }
}

TEST(ScaledGroupPlan, CodesScalesTypesAndOutputTurnTogether) {
  // FP4 has only the first three.
  constexpr Grouping kTried[] = {Grouping::split_m, Grouping::split_n, Grouping::masked, Grouping::split_k,
                                 Grouping::list};
  std::mt19937 random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    Problem group = random_problem(random, 9);
    const bool fp8 = is_fp8(group.a_scaling.format) && is_fp8(group.b_scaling.format);
    if (random() % 2 == 0) group.output.d = {group.output.d.address, 0, 1, group.m, DType::bf16};
    group.output.bias = {6ULL << 40, 0, 0, 1, DType::f32};
    const bool odd = fp8 && random() % 4 == 0;
    group.a.address += odd ? 1 : 0;
    const Grouping grouping = kTried[random() % (fp8 ? std::size(kTried) : 3)];
    const bool wide = random() % 2 == 0;
    const GroupKernels kernels{
        .hopper = true, .widest = wide ? kWidestGroupTile : 64, .step_k = fp8 ? 128 : 256, .weights_as_b = fp8 && wide};
    const GroupPlan plan = plan_group(group, grouping, kernels);
    SCOPED_TRACE(trial);

    const Problem seen = plan.a.address == group.a.address ? group : group.transposed();
    ASSERT_EQ(std::pair(plan.a.address, plan.b.address), std::pair(seen.a.address, seen.b.address));
    ASSERT_EQ(std::pair(plan.types[0], plan.types[1]), std::pair(seen.a.type, seen.b.type));
    ASSERT_EQ(plan.scalings[0].scales.address, seen.a_scaling.scales.address);
    ASSERT_EQ(plan.scalings[1].scales.address, seen.b_scaling.scales.address);
    ASSERT_TRUE(plan.tiling.m == seen.m && plan.tiling.n == seen.n);
    const Output output = plan.transposed ? plan.output.transposed() : plan.output;
    ASSERT_EQ(output.d.address_of(0, 1, 1000), seen.output.d.address_of(0, 1, 1000));
    ASSERT_EQ(output.bias.address_of(0, 1, 1000), seen.output.bias.address_of(0, 1, 1000));

    ASSERT_EQ(plan.hopper, !odd);
    ASSERT_TRUE(fp8 || is_4_bit(plan.scalings[0].format)) << "only A is decoded";
    ASSERT_EQ(plan.tiling.steps, ceil_div(group.k, kernels.step_k));
    if (odd) continue;
    ASSERT_TRUE(plan.tiling.tile_n <= kernels.widest && plan.tiling.tile_n % 16 == 0);
    if (!kernels.weights_as_b) continue;
    ASSERT_EQ(plan.tiling.tile_n, kWidestGroupTile);
    // Coarse scales are read from whole blocks, so the operand that offsets cut must not be B.
    ASSERT_TRUE(grouping != Grouping::split_m || plan.b.address == group.b.address);
    ASSERT_TRUE(grouping != Grouping::split_n || plan.b.address == group.a.address);
  }
}

TEST(RowBands, GiveEachWarpgroupGateRowsAndTheirUpRows) {
  constexpr int kHalf = 160;
  constexpr RowBands kBands{kHalf};
  std::set<int> gates;
  for (int start = 0; start < 2 * kHalf; start += kGroupTileM) {
    const int end = std::min(start + kGroupTileM, 2 * kHalf);
    int last = 0;
    for (int band = 0; start + band * RowBands::kRows < end; band += 2) {
      gates.insert(kBands.row(start, band));
      EXPECT_EQ(kBands.row(start, band + 1), kBands.row(start, band) + kHalf);
      last = kBands.row(start, band + 1) + RowBands::kRows - 1;
    }
    EXPECT_EQ(kBands.last_row(end), last);
  }
  EXPECT_EQ(gates, (std::set{0, 32, 64, 96, 128}));
  EXPECT_EQ(RowBands{}.row(128, 3), 224);
  EXPECT_EQ(RowBands{}.last_row(200), 199);
}

}  // namespace
}  // namespace plumb::detail
