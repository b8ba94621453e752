#include "plan/grouped_plan.hpp"

#include <gtest/gtest.h>

#include "api/validate.hpp"
#include "rig/grouped_trial.hpp"

namespace plumb::detail {
namespace {

constexpr Gpu kHopper{.sms = 132, .hopper = true};

/// 128 experts of 1536 x 2048, as a checkpoint stores them.
GroupedProblem experts(std::int64_t rows, Format format = Format::none) {
  const DType type = format == Format::none ? DType::bf16 : DType::e4m3;
  Problem whole{.batch = 128, .m = rows, .n = 1536, .k = 2048};
  whole.a = {1 << 20, 0, whole.k, 1, type};
  whole.b = {1 << 30, whole.n * whole.k, 1, whole.k, type};
  whole.output.d = {1 << 28, 0, whole.n, 1, DType::bf16};
  whole.a_scaling.format = whole.b_scaling.format = format;
  return {.whole = whole};
}

WarmWeights warming(const GroupedProblem& problem, const Gpu& gpu = kHopper) {
  return plan_warming(problem, plan_groups(problem, gpu));
}

TEST(GroupedPlan, KernelsFollowTheRowsAndTheAlignment) {
  EXPECT_EQ(plan_groups(experts(512, Format::fp8_1x128), kHopper).spec, kGroupedFp8Narrow);
  EXPECT_EQ(plan_groups(experts(32768, Format::fp8_1x128), kHopper).spec, kGroupedFp8);
  EXPECT_EQ(plan_groups(experts(512), kHopper).kernels.cluster, 1);
  EXPECT_EQ(plan_groups(experts(65536), kHopper).kernels.cluster, 2);

  GroupedProblem problem = experts(512);
  EXPECT_FALSE(plan_groups(problem, kHopper).portable);
  EXPECT_TRUE(plan_groups(problem, {.sms = 108}).portable);
  problem.whole.a.row_stride += 1;
  EXPECT_TRUE(plan_groups(problem, kHopper).portable);
}

GroupedProblem gated(GroupedProblem problem, GateOrder order = GateOrder::gate_first) {
  problem.gate = {.order = order, .gated = {1 << 27, 0, problem.whole.n / 2, 1, DType::bf16}};
  return problem;
}

bool fuses(const GroupedProblem& problem, const Gpu& gpu = kHopper) {
  return fuses_gate(problem, plan_groups(problem, gpu));
}

TEST(GroupedPlan, EveryKernelGatesWeightsAsACheckpointStoresThem) {
  for (const Gpu& gpu : {kHopper, Gpu{.sms = 108}}) {
    for (const Format format : {Format::none, Format::fp8_row, Format::fp8_128x128}) {
      for (const std::int64_t rows : {8, 32768}) {
        EXPECT_TRUE(fuses(gated(experts(rows, format)), gpu));
        EXPECT_TRUE(fuses(gated(experts(rows, format), GateOrder::interleaved), gpu));
      }
    }
  }
}

TEST(GroupedPlan, PairsThatNoTileCanHoldLeaveTheGateToItsOwnKernel) {
  GroupedProblem odd = experts(512);
  odd.whole.n -= 2;
  EXPECT_FALSE(fuses(gated(odd)));

  GroupedProblem transposed = experts(512);
  transposed.whole.b.row_stride = transposed.whole.n;
  transposed.whole.b.col_stride = 1;
  EXPECT_FALSE(fuses(gated(transposed)));
  EXPECT_TRUE(fuses(gated(transposed, GateOrder::interleaved)));

  GroupedProblem split_block = experts(32768, Format::fp8_128x128);
  split_block.whole.n -= kFp8Block;
  EXPECT_FALSE(fuses(gated(split_block)));
  EXPECT_TRUE(fuses(gated(split_block, GateOrder::interleaved)));
}

TEST(GroupedPlan, NoKernelGatesAProductWithMoreThanAColumnBias) {
  GroupedProblem biased = gated(experts(512));
  biased.whole.output.bias = {1 << 26, biased.whole.n, 0, 1, DType::bf16};
  EXPECT_TRUE(fuses(biased));

  GroupedProblem by_row = biased, with_c = biased, activated = biased, fp4_rows = biased;
  by_row.whole.output.bias = {1 << 26, 0, 1, 0, DType::bf16};
  with_c.whole.output.c = biased.whole.output.d;
  activated.whole.output.activation = Activation::relu;
  fp4_rows.whole.a_scaling.format = Format::nvfp4;
  for (const GroupedProblem& problem : {by_row, with_c, activated, fp4_rows}) EXPECT_FALSE(fuses(problem));
}

bool gathers(const GroupedProblem& problem, const Gpu& gpu = kHopper) {
  return fuses_gather(problem, plan_groups(problem, gpu));
}

TEST(GroupedPlan, OnlyTheGatedHopperKernelGathersAndItsBlocksWorkAlone) {
  EXPECT_TRUE(gathers(gated(experts(32768))));
  EXPECT_FALSE(gathers(experts(32768)));
  EXPECT_FALSE(gathers(gated(experts(32768)), {.sms = 108}));
  EXPECT_FALSE(gathers(gated(experts(32768, Format::fp8_row))));

  GroupedProblem indexed = gated(experts(131072));
  indexed.a_rows = 1 << 10;
  EXPECT_EQ(plan_groups(indexed, kHopper).kernels.cluster, 1);
}

TEST(GroupedPlan, RowsThatAreNotWholeStepsWithinReachAreCopied) {
  const GroupedProblem problem = gated(experts(32768));
  GroupedProblem shifted = problem, strided = problem, ragged = problem, no_k = problem;
  shifted.whole.a.address += 2;
  strided.whole.a.col_stride = 8;
  ragged.whole.k -= 8;
  no_k.whole.k = 0;
  for (const GroupedProblem& copied : {shifted, strided, ragged, no_k, gated(experts(0))})
    EXPECT_FALSE(gathers(copied));

  // With the last of these, a row's start in chunks passes 32 bits.
  for (const std::int64_t stride : {-2048, 0, 8, 2049, 1 << 20}) {
    GroupedProblem copied = problem;
    copied.whole.a.row_stride = stride;
    EXPECT_FALSE(gathers(copied)) << stride;
  }
}

TEST(GroupedPlan, RowsThatManyTilesReadAreCopied) {
  const auto gathers_at = [](std::int64_t rows, std::int64_t n) {
    GroupedProblem problem = experts(rows);
    problem.whole.n = problem.whole.output.d.row_stride = n;
    return gathers(gated(problem));
  };
  EXPECT_TRUE(gathers_at(32768, 4096));
  EXPECT_FALSE(gathers_at(32768, 28672));
  EXPECT_TRUE(gathers_at(131072, 1536));
  EXPECT_FALSE(gathers_at(131072, 4096));
}

TEST(GroupedPlan, WeightsAreWarmedOnlyBesideFewRowsAndWithoutALimit) {
  EXPECT_EQ(warming(experts(8)).tiles, 8 * 12);
  EXPECT_EQ(warming(experts(32768)).tiles, 0);
  EXPECT_EQ(warming(experts(8), {.sms = 108}).tiles, 0);
  GroupedProblem limited = experts(8);
  limited.whole.options.sm_limit = 64;
  EXPECT_EQ(warming(limited).tiles, 0);
}

TEST(GroupedPlan, WarmingStaysInsideTheWeights) {
  rig::Dice dice(11);
  int warmed = 0;
  for (int turn = 0; turn < 300; ++turn) {
    const plumb_grouping grouping = rig::kGroupings[turn % rig::kGroupings.size()];
    const rig::GroupedTrial trial(rig::random_grouped_case(dice, grouping, rig::Oddness::aligned, 2e6));
    const GroupedProblem problem = validate_query(&trial.args, &trial.groups);
    const WarmWeights weights = warming(problem);
    if (weights.tiles == 0) continue;
    ++warmed;
    const Problem& whole = problem.whole;
    EXPECT_EQ(weights.address + (whole.batch - 1) * weights.group_bytes + (weights.rows - 1) * weights.row_bytes,
              whole.b.address_of(whole.batch - 1, 0, whole.n - 1))
        << trial.description();
    EXPECT_LE(weights.bytes, whole.k * size_of(whole.b.type)) << trial.description();
  }
  EXPECT_GT(warmed, 3);
}

}  // namespace
}  // namespace plumb::detail
