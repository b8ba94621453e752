#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "host/targets.hpp"
#include "plan/pieces.hpp"
#include "plan/tuning.hpp"

namespace plumb::detail {
namespace {

// Also an H100 and a B200 without their own kernels, an RTX 3090 and an RTX 4090.
constexpr Target kGpus[] = {kH100,
                            {Arch::sm80, 132, 232448},
                            kA100,
                            {Arch::sm80, 82, 101376},
                            {Arch::sm80, 128, 101376},
                            {Arch::sm80, 148, 232448},
                            kB200,
                            kRtx5090};

Operand packed(std::int64_t rows, std::int64_t cols, bool by_rows, DType type, std::uintptr_t address = 1024) {
  return {address, 0, rows == 1 ? 0 : (by_rows ? cols : 1), cols == 1 ? 0 : (by_rows ? 1 : rows), type};
}

/// X[M,K] * W[N,K]^T.
Problem linear(std::int64_t m, std::int64_t n, std::int64_t k) {
  return {.m = m,
          .n = n,
          .k = k,
          .a = packed(m, k, true, DType::bf16),
          .b = packed(k, n, false, DType::bf16),
          .output = {.d = packed(m, n, true, DType::bf16)}};
}

Problem random_problem(std::mt19937& random) {
  const bool round = random() % 2 == 0;
  const auto extent = [&] {
    const std::int64_t any = std::llround(std::exp2(14.0 * random() / std::mt19937::max()));
    return round ? round_up<8>(any).value() : any;
  };
  Problem problem{.m = extent(), .n = extent(), .k = random() % 30 == 0 ? 0 : extent()};
  const DType type = random() % 5 == 0 ? DType::f32 : DType::bf16;
  problem.a = packed(problem.m, problem.k, random() % 2 == 0, type, random() % 4 == 0 ? 1028 : 1024);
  problem.b = packed(problem.k, problem.n, random() % 2 == 0, type);
  if (random() % 8 == 0) problem.b.row_stride *= -3;
  problem.output.d = packed(problem.m, problem.n, random() % 2 == 0, type);
  problem.options.batch_invariant = random() % 4 == 0;
  problem.options.tf32 = random() % 2 == 0;
  if (random() % 4 == 0) problem.options.sm_limit = 1 + static_cast<int>(random() % 140);
  return with_row_major_output(problem);
}

TEST(Plan, EveryCandidateKeepsToItsGpuAndItsOptions) {
  std::mt19937 random(1);
  std::set<int> kernels;
  for (int trial = 0; trial < 300; ++trial) {
    const Problem problem = random_problem(random);
    for (const Target& gpu : kGpus) {
      const Profile profile = profile_of(problem, gpu);
      for (const Candidate& plan : candidates(profile)) {
        kernels.insert(plan.kernel);
        ASSERT_TRUE(is_in(gpu.arch, plan.row().loop_row().archs));
        ASSERT_TRUE(plan.row().needs_tma() || portable_shared_bytes(plan.row()) <= gpu.shared_bytes);
        ASSERT_TRUE(!plan.row().paired() || (plan.tiling.cluster.m == 2 && !problem.options.batch_invariant));
        ASSERT_FALSE(plan.row().scaled() || plan.row().block_scaled());
        ASSERT_TRUE(plan.clusters > 0 && std::isfinite(plan.microseconds) && plan.microseconds > 0);
        ASSERT_TRUE(problem.options.sm_limit == 0 ||
                    plan.clusters * plan.tiling.cluster.size() <= problem.options.sm_limit);
        const int splits = plan.tiling.splits * plan.tiling.cluster.k;
        ASSERT_TRUE(splits == 1 || (!problem.options.batch_invariant && splits <= plan.tiling.steps));
        ASSERT_TRUE(plan.row().direct() || plan.clusters <= plan.tiling.items());
        ASSERT_TRUE(plan.tiling.cluster.k == 1 || plan.clusters == plan.tiling.items());
        ASSERT_EQ(plan.tiling.splits > 1, plan.tiling.split_units > 0);
      }
    }
  }
  const auto dense_and_plain = [](const KernelRow& row) {
    return row.runs == kDense && row.loop_row().tuned && !row.scaled() && !row.block_scaled();
  };
  EXPECT_EQ(std::ssize(kernels), std::ranges::count_if(kKernels, dense_and_plain));
}

TEST(Plan, LessWorkspaceSelectsAPlanThatNeedsLess) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 300; ++trial) {
    const Profile profile = profile_of(random_problem(random), kGpus[trial % std::size(kGpus)]);
    Candidate plan = fastest(profile);
    while (const std::size_t bytes = Needs(profile, plan).total()) {
      const Candidate smaller = fastest(profile, bytes / 2);
      ASSERT_LE(Needs(profile, smaller).total(), bytes / 2);
      ASSERT_TRUE(std::isfinite(smaller.microseconds) && smaller.microseconds >= plan.microseconds);
      plan = smaller;
    }
  }
}

TEST(Plan, LargeAlignedProblemsNeedNoWorkspace) {
  const Profile profile = profile_of(linear(4096, 4096, 4096), kH100);
  EXPECT_EQ(fastest(profile).row().loop, Loop::wgmma);
  EXPECT_EQ(Needs(profile, fastest(profile)).total(), 0);
}

TEST(Plan, AFasterMemoryShortensOnlyWhatItBounds) {
  const auto gain = [](const Problem& problem) {
    return fastest(profile_of(problem, kH100)).microseconds / fastest(profile_of(problem, kH200)).microseconds;
  };
  EXPECT_GT(gain(linear(16, 28672, 4096)), 1.3);
  EXPECT_LT(gain(linear(8192, 8192, 8192)), 1.01);
}

TEST(Plan, ALongStreamOverFewBlocksDoesNotStartEarly) {
  int few = 0;
  for (const Candidate& plan : candidates(profile_of(linear(16, 4096, 12288), kH200))) {
    if (!plan.row().wgmma() || plan.tiling.tile_m != 64 || plan.tiling.tile_n != 16 || !plan.swap) continue;
    const int blocks = plan.clusters * plan.tiling.cluster.size();
    EXPECT_EQ(plan.starts_early, blocks > kH200.sms / 2) << blocks;
    few += blocks <= kH200.sms / 2 ? 1 : 0;
  }
  EXPECT_GT(few, 0);
}

TEST(Plan, Sm100TakesWideTilesForManyRowsAndSplitsKForFew) {
  EXPECT_EQ(kernel_of(linear(4096, 4096, 4096), kB200).substr(0, 19), "tcgen05 128x256x64 ");
  const Candidate few = fastest(profile_of(linear(16, 4096, 14336), kB200));
  EXPECT_TRUE(few.row().paired() && few.swap && few.row().tile_n == 32);
  EXPECT_GT(2 * few.clusters, kB200.sms * 3 / 4);
}

TEST(Plan, AnOperandWhoseCopyWouldPassTheIntegersIsNotCopied) {
  for (const std::int64_t batch : {1, 1 << 20}) {
    Problem problem = linear((1 << 28) / batch, 8, std::int64_t{1} << 35);
    problem.batch = batch;
    problem.a = {1026, 1, 1, 1, DType::bf16};  // Each row is the one before, moved by an element.
    const Profile profile = profile_of(problem, kH100);
    EXPECT_GE(profile.a.repacked_bytes, std::int64_t{1} << 58);
    EXPECT_EQ(Needs(profile, fastest(profile)).total() >> 40, 0);
  }
}

TEST(Plan, AMemoryBoundOddWeightIsNotCopied) {
  const Profile profile = profile_of(linear(16, 4096, 14337), kH100);
  const Candidate plan = fastest(profile);
  EXPECT_EQ(plan.row().loop, Loop::wgmma_shifted_k);
  EXPECT_LT(Needs(profile, plan).total(), profile.b.repacked_bytes / 20);
}

TEST(Plan, OneColumnTooManyDoesNotCostAWave) {
  const auto estimate = [](std::int64_t n) { return fastest(profile_of(linear(4224, n, 4096), kH100)).microseconds; };
  EXPECT_LT(estimate(4104), 1.1 * estimate(4096));  // 4096 is exactly four waves of the largest tile.
}

TEST(Plan, LinesThatSplitSectorsAreMulticastOnTheWiderSide) {
  for (const Problem& problem : {linear(4104, 4104, 4104), linear(5687, 204, 6792)}) {
    const Tiling tiling = fastest(profile_of(problem, kH100)).tiling;
    EXPECT_EQ(tiling.cluster.m, 2);
    EXPECT_GT(tiling.tile_n, tiling.tile_m);
  }
}

TEST(Plan, FewClustersReadAnOperandOfVeryShortLines) {
  Problem problem = linear(8, 12416, 1880);
  problem.a = packed(problem.m, problem.k, false, DType::bf16);
  problem.b = packed(problem.k, problem.n, true, DType::bf16);
  EXPECT_LT(fastest(profile_of(problem, kH100)).clusters, 50);
}

TEST(Lines, AreClassifiedByWhatTmaCanRead) {
  const auto fit = [](Operand operand, std::int64_t rows) { return fit_of(lines_of(operand, 1, rows, 100)); };
  EXPECT_EQ(fit({1024, 0, 104, 1, DType::bf16}, 64), Fit::aligned);
  EXPECT_EQ(fit({1024, 0, 1, 64, DType::bf16}, 64), Fit::aligned);
  EXPECT_EQ(fit({1024, 0, 0, 1, DType::bf16}, 1), Fit::aligned);
  EXPECT_EQ(fit({1024, 0, 100, 1, DType::f32}, 64), Fit::aligned);
  EXPECT_EQ(fit({1024, 0, 100, 1, DType::bf16}, 64), Fit::shiftable);
  EXPECT_EQ(fit({1026, 0, 104, 1, DType::bf16}, 64), Fit::shiftable);
  EXPECT_EQ(fit({1026, 0, 104, 1, DType::bf16}, 7), Fit::scattered);
  EXPECT_EQ(fit({1024, 0, -104, 1, DType::bf16}, 64), Fit::scattered);
  EXPECT_EQ(fit({1024, 0, 0, 1, DType::bf16}, 64), Fit::scattered);
  EXPECT_EQ(fit({1024, 0, 208, 2, DType::bf16}, 64), Fit::scattered);
}

TEST(Pieces, PartitionTheOutputWithinTheLimit) {
  constexpr std::int64_t kLimit = 400;
  Problem problem = linear(1000, 700, 8);
  problem.batch = 3;
  problem.output.d = {0, 700'000, 700, 1, DType::bf16};
  std::vector<int> visits(2'100'000);
  for_each_piece(
      problem,
      [&](const Problem& piece) {
        ASSERT_TRUE(piece.m <= kLimit && piece.n <= kLimit && piece.batch == 1);
        const std::int64_t corner = piece.output.d.address / 2 % 700'000;
        ASSERT_EQ(piece.a.address, problem.a.address_of(0, corner / 700, 0));
        ASSERT_EQ(piece.b.address, problem.b.address_of(0, 0, corner % 700));
        for (std::int64_t i = 0; i < piece.m * piece.n; ++i)
          ++visits.at(piece.output.d.address_of(0, i / piece.n, i % piece.n) / 2);
      },
      kLimit);
  EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
}

}  // namespace
}  // namespace plumb::detail
