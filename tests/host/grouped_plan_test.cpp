#include <gtest/gtest.h>

#include "api/validate.hpp"
#include "host/targets.hpp"
#include "rig/grouped_trial.hpp"

namespace plumb::detail {
namespace {

/// 128 experts of 1536 x 2048, as a checkpoint stores them.
Problem experts(std::int64_t rows, Format format = Format::none) {
  const DType type = format == Format::none ? DType::bf16 : DType::e4m3;
  Problem whole{.batch = 128, .m = rows, .n = 1536, .k = 2048};
  whole.a = {1 << 20, 0, whole.k, 1, type};
  whole.b = {1 << 30, whole.n * whole.k, 1, whole.k, type};
  whole.output.d = {1 << 28, 0, whole.n, 1, DType::bf16};
  whole.a_scaling.format = whole.b_scaling.format = format;
  whole.groups.grouping = Grouping::split_m;
  return whole;
}

WeightPrefetch prefetch_of(const Problem& problem, const Target& target = kH100) {
  return step_of<SetUpGroups>(problem, target).prefetch;
}

TEST(GroupedPlan, KernelsFollowTheRowsAndTheAlignment) {
  EXPECT_EQ(kernel_of(experts(512, Format::fp8_1x128)), "hopper-grouped-fp8 128x(..64)x128");
  EXPECT_EQ(kernel_of(experts(32768, Format::fp8_1x128)), "hopper-grouped-fp8 128x(..256)x128");
  EXPECT_EQ(step_of<GroupedGemm>(experts(1024)).cluster, 1);
  EXPECT_EQ(step_of<GroupedGemm>(experts(65536)).cluster, 2);

  EXPECT_EQ(kernel_of(experts(512)), "stream-grouped");
  EXPECT_EQ(kernel_of(experts(1024)), "hopper-grouped 128x(..128)x64");
  Problem problem = experts(32768);
  EXPECT_EQ(kernel_of(problem), "hopper-grouped 128x(..256)x64");
  EXPECT_EQ(kernel_of(problem, kA100), "portable-grouped 128x128");
  problem.a.row_stride += 1;
  EXPECT_EQ(kernel_of(problem), "repack A + hopper-grouped 128x(..256)x64");
  const Plan tight = plan(problem, kH100, {0, plan(experts(512), kH100).workspace_bytes});
  EXPECT_EQ(explain(tight).kernel, "hopper-grouped 128x(..256)x64 + portable-grouped 128x128");
  EXPECT_TRUE(tight.short_of_workspace);
}

TEST(GroupedPlan, FewTilesSplitALongKIfBitsAndWorkspaceAllow) {
  const auto splits = [](const Problem& problem, std::size_t workspace = SIZE_MAX) {
    return kernel_of(problem, kH100, {.bytes = workspace}).find("split-k") != std::string::npos;
  };
  Problem problem = experts(512);
  problem.batch = 2;
  problem.n = 128;
  problem.k = problem.a.row_stride = problem.b.col_stride = 16384;
  EXPECT_TRUE(splits(problem));

  Problem invariant = problem;
  invariant.options.batch_invariant = true;
  EXPECT_FALSE(splits(invariant));
  EXPECT_FALSE(splits(problem, plan(invariant, kH100).workspace_bytes));

  problem.output.bias = {1 << 27, problem.n, 0, 1, DType::bf16};
  EXPECT_FALSE(splits(problem));
  EXPECT_FALSE(splits(experts(65536)));
}

/// The weights' gradient: `tokens` are split, and each group's result is `m` x `n`.
Problem gradients(std::int64_t groups, std::int64_t tokens, std::int64_t m, std::int64_t n, DType type = DType::bf16) {
  Problem whole{.batch = groups, .m = m, .n = n, .k = tokens};
  whole.a = {1 << 20, 0, 1, m, type};
  whole.b = {1 << 30, 0, n, 1, type};
  whole.output.d = {1 << 28, m * n, n, 1, type};
  whole.groups.grouping = Grouping::split_k;
  return whole;
}

TEST(GroupedPlan, SmallOrOddGroupsAreOneLaunchInTheLeastWorkspace) {
  Problem odd_weights = experts(256);
  odd_weights.k = odd_weights.a.row_stride = odd_weights.b.col_stride = 2052;
  for (Problem problem : {gradients(5, 48, 320, 256), gradients(7, 24, 5696, 256, DType::f32), odd_weights}) {
    const Plan light = plan(problem, kH100);
    EXPECT_EQ(light.steps.size(), 1U);
    EXPECT_TRUE(explain(light).kernel.starts_with("light")) << explain(light).kernel;
    EXPECT_EQ(light.workspace_bytes, plan(gradients(problem.batch, 1 << 20, 4096, 4096), kH100).workspace_bytes);
    problem.options.batch_invariant = true;
    EXPECT_TRUE(steps_of<light::Gemm>(plan(problem, kH100)).empty());
  }
  EXPECT_TRUE(steps_of<light::Gemm>(plan(gradients(light::kMostGroups + 1, 48, 64, 64), kH100)).empty());
}

TEST(GroupedPlan, FewTilesAreNarrowAndUnpaired) {
  const auto kernels = [](const Problem& problem) { return step_of<SetUpGroups>(problem).kernels; };
  EXPECT_LT(kernels(gradients(4, 16384, 1792, 128)).widest, kWidestGroupTile);
  EXPECT_EQ(kernels(gradients(4, 16384, 1792, 128)).cluster, 1);
  EXPECT_EQ(kernels(gradients(128, 32768, 1536, 2048)).widest, kWidestGroupTile);
  EXPECT_EQ(kernels(gradients(128, 32768, 1536, 2048)).cluster, 2);
}

TEST(GroupedPlan, FloatsTakeTheWidthOfTheirGroupsUnlessBitsMustNotDependOnIt) {
  const auto in_floats = [](Problem problem, Options options) {
    problem.a.type = problem.b.type = problem.output.d.type = DType::f32;
    problem.options = options;
    return kernel_of(problem);
  };
  EXPECT_EQ(in_floats(experts(512), {}), "hopper-grouped-fp32 128x(..32)x32");
  EXPECT_EQ(in_floats(experts(65536), {}), "hopper-grouped-fp32 128x(..128)x32");
  EXPECT_EQ(in_floats(experts(65536), {.tf32 = true}), "hopper-grouped-tf32 128x(..256)x32");
  EXPECT_EQ(in_floats(experts(512), {.batch_invariant = true}), "portable-grouped-fp32 128x128");
}

Problem gated(Problem problem, GateOrder order = GateOrder::gate_first) {
  problem.gate = {.order = order, .gated = {1 << 27, 0, problem.n / 2, 1, DType::bf16}};
  return problem;
}

bool fuses(const Problem& problem, const Target& target = kH100) { return plan(problem, target).steps.size() > 0; }

TEST(GroupedPlan, EveryKernelGatesWeightsAsACheckpointStoresThem) {
  for (const Target& target : {kH100, kA100}) {
    for (const Format format : {Format::none, Format::fp8_row, Format::fp8_128x128}) {
      for (const std::int64_t rows : {8, 32768}) {
        EXPECT_TRUE(fuses(gated(experts(rows, format)), target));
        EXPECT_TRUE(fuses(gated(experts(rows, format), GateOrder::interleaved), target));
      }
    }
  }
}

TEST(GroupedPlan, PairsThatNoTileCanHoldLeaveTheGateToItsOwnKernel) {
  Problem odd = experts(512);
  odd.n -= 2;
  EXPECT_FALSE(fuses(gated(odd)));

  Problem transposed = experts(512);
  transposed.b.row_stride = transposed.n;
  transposed.b.col_stride = 1;
  EXPECT_FALSE(fuses(gated(transposed)));
  EXPECT_TRUE(fuses(gated(transposed, GateOrder::interleaved)));

  Problem split_block = experts(32768, Format::fp8_128x128);
  split_block.n -= kFp8Block;
  EXPECT_FALSE(fuses(gated(split_block)));
  EXPECT_TRUE(fuses(gated(split_block, GateOrder::interleaved)));
}

TEST(GroupedPlan, NoKernelGatesAProductWithMoreThanAColumnBias) {
  Problem biased = gated(experts(512));
  biased.output.bias = {1 << 26, biased.n, 0, 1, DType::bf16};
  EXPECT_TRUE(fuses(biased));

  Problem by_row = biased, with_c = biased, activated = biased;
  by_row.output.bias = {1 << 26, 0, 1, 0, DType::bf16};
  with_c.output.c = biased.output.d;
  activated.output.activation = Activation::relu;
  for (const Problem& problem : {by_row, with_c, activated}) EXPECT_FALSE(fuses(problem));
}

Problem indexed(Problem problem) {
  problem.groups.picks = 1 << 10;
  return problem;
}

bool gathers(const Problem& problem, const Target& target = kH100) { return fuses(indexed(problem), target); }

TEST(GroupedPlan, OnlyTheGatedHopperKernelGathersAndItsBlocksWorkAlone) {
  EXPECT_TRUE(gathers(gated(experts(32768))));
  EXPECT_FALSE(gathers(gated(experts(32768)), kA100));
  EXPECT_FALSE(gathers(gated(experts(32768, Format::fp8_row))));
  Problem many_rows = experts(131072);
  many_rows.n = 1024;
  EXPECT_EQ(step_of<GroupedGemm>(indexed(gated(many_rows))).cluster, 1);
}

TEST(GroupedPlan, RowsThatAreNotWholeStepsWithinReachAreCopied) {
  const Problem problem = gated(experts(32768));
  Problem shifted = problem, strided = problem, ragged = problem, no_k = problem;
  shifted.a.address += 2;
  strided.a.col_stride = 8;
  ragged.k -= 8;
  no_k.k = 0;
  for (const Problem& copied : {shifted, strided, ragged, no_k, gated(experts(0))}) EXPECT_FALSE(gathers(copied));

  // With the last of these, a row's start in chunks passes 32 bits.
  for (const std::int64_t stride : {-2048, 0, 8, 2049, 1 << 20}) {
    Problem copied = problem;
    copied.a.row_stride = stride;
    EXPECT_FALSE(gathers(copied)) << stride;
  }
}

TEST(GroupedPlan, RowsThatManyTilesReadAreCopied) {
  const auto gathers_at = [](std::int64_t rows, std::int64_t n) {
    Problem problem = experts(rows);
    problem.n = problem.output.d.row_stride = n;
    return gathers(gated(problem));
  };
  EXPECT_TRUE(gathers_at(32768, 4096));
  EXPECT_FALSE(gathers_at(32768, 28672));
  EXPECT_TRUE(gathers_at(131072, 1024));
  EXPECT_FALSE(gathers_at(131072, 1536));
}

TEST(GroupedPlan, WeightsArePrefetchedOnlyBesideFewRowsAndWithoutALimit) {
  EXPECT_EQ(prefetch_of(experts(8, Format::fp8_1x128)).tiles, 8 * 12);
  EXPECT_EQ(prefetch_of(experts(32768)).tiles, 0);
  EXPECT_EQ(prefetch_of(experts(8, Format::fp8_1x128), kA100).tiles, 0);
  Problem limited = experts(8, Format::fp8_1x128);
  limited.options.sm_limit = 64;
  EXPECT_EQ(prefetch_of(limited).tiles, 0);
}

TEST(GroupedPlan, PrefetchingStaysInsideTheWeights) {
  rig::Dice dice(11);
  int prefetched = 0;
  for (int turn = 0; turn < 300; ++turn) {
    const plumb_grouping grouping = rig::kGroupings[turn % rig::kGroupings.size()];
    const rig::GroupedTrial trial(rig::random_grouped_case(dice, grouping, rig::Oddness::aligned, 2e6));
    Problem problem = validate_query(&trial.args, &trial.groups);
    problem.options.batch_invariant = true;  // So there is a set-up kernel.
    const WeightPrefetch wanted = prefetch_of(problem);
    if (wanted.tiles == 0) continue;
    ++prefetched;
    EXPECT_EQ(wanted.weights.at(problem.batch - 1, wanted.rows - 1).address(),
              problem.b.address_of(problem.batch - 1, 0, problem.n - 1))
        << trial.description();
    EXPECT_LE(wanted.bytes, problem.k * size_of(problem.b.type)) << trial.description();
  }
  EXPECT_GT(prefetched, 3);
}

}  // namespace
}  // namespace plumb::detail
