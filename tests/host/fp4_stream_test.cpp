// The streaming FP4 kernel's plans and shared-memory layout.
#include "steps/fp4_stream.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <vector>

#include "kernels/gemm/fp4_stream/layout.hpp"

namespace plumb::detail::stream {
namespace {

constexpr Gpu kHopper{.sms = 132, .shared_bytes = 232448, .hopper = true};
constexpr Gpu kGeForce{.sms = 170, .shared_bytes = 101376, .fp4_mma = true};

Problem product(std::int64_t m, std::int64_t n, std::int64_t k, Format format = Format::nvfp4) {
  return {.m = m,
          .n = n,
          .k = k,
          .a = {1 << 20, 0, k, 1, DType::bf16},
          .b = {1 << 28, 0, 1, k / 2, DType::e2m1},
          .output = {.d = {1 << 30, 0, n, 1, DType::bf16}},
          .b_scaling = {.scales = {1 << 29, 0, scale_cols(format, k), 1, DType::e4m3}, .format = format}};
}

GroupedProblem groups_of(std::int64_t groups, Problem whole) {
  whole.batch = groups;
  return {.whole = whole, .data = 1 << 10};
}

TEST(Fp4Stream, TakesDecodeShapesAsCheckpointsStoreThem) {
  for (const Gpu& gpu : {kHopper, kGeForce}) {
    for (const Problem& problem : {product(1, 28672, 4096), product(16, 2880, 2880, Format::mxfp4)}) {
      const Plan plan = plan_for(problem, gpu, 0, 0).value_or(Plan{});
      EXPECT_EQ(plan.shape.tiles * kTileRows, problem.n);
      EXPECT_LE(plan.tuning.shared_bytes(), gpu.shared_bytes);
      EXPECT_TRUE(plan_for(problem.transposed(), gpu));
    }
    EXPECT_TRUE(plan_for(groups_of(128, product(512, 2048, 768)), gpu));
  }
}

TEST(Fp4Stream, AGatedTileHasEightRowsOfEitherHalf) {
  GroupedProblem problem = groups_of(32, product(4, 5760, 2880, Format::mxfp4));
  problem.gate = {.order = GateOrder::up_first, .gated = {1 << 27, 0, 2880, 1, DType::bf16}};
  const Plan halves = plan_for(problem, kHopper).value_or(Plan{});
  EXPECT_EQ(halves.shape.tile_step, 8);
  EXPECT_EQ(halves.operands.lower_codes, 2880 * 1440);
  EXPECT_EQ(halves.operands.lower_scales, 2880 * 90);

  problem.gate.order = GateOrder::interleaved;
  const Plan woven = plan_for(problem, kHopper).value_or(Plan{});
  EXPECT_EQ(woven.shape.tile_step, 16);
  EXPECT_EQ(woven.operands.lower_codes, 8 * 1440);
}

TEST(Fp4Stream, LeavesTheRestToOtherKernels) {
  Problem invariant = product(8, 256, 1024);
  invariant.options.batch_invariant = true;
  Problem shifted = product(8, 256, 1024);
  shifted.b.address += 8;
  for (const Problem& problem :
       {invariant, shifted, product(17, 256, 1024), product(8, 250, 1024), product(8, 256, 1056), product(0, 16, 256)})
    EXPECT_FALSE(plan_for(problem, kHopper));
  EXPECT_FALSE(plan_for(groups_of(kMostGroups + 1, product(8, 256, 1024)), kHopper));
  EXPECT_FALSE(plan_for(groups_of(4, product(4 * kMostMeanRows + 1, 256, 1024)), kHopper));
}

TEST(Fp4Stream, ALongKNeedsItsWorkspace) {
  const Problem problem = product(16, 4096, 14336);
  const Plan plan = plan_for(problem, kHopper, 4097).value_or(Plan{});
  EXPECT_EQ(plan.shape.splits.value(), 4);
  EXPECT_EQ(plan.operands.partials % 16, 0);
  EXPECT_GE(plan.operands.row_groups, plan.operands.partials + sizeof(float) * 4 * 16 * 4096);
  EXPECT_LE(plan.operands.row_groups + sizeof(std::int32_t) * 16, 4097 + plan.workspace_bytes);
  EXPECT_FALSE(plan_for(problem, kHopper, 4097, plan.workspace_bytes - 1));
}

/// How often each slice of each tile of each band is multiplied.
std::vector<int> visits(const Shape& shape, int bands) {
  const int slices = ceil_div(shape.k, kSliceK);
  std::vector<int> counts(static_cast<std::size_t>(bands) * shape.tiles * slices);
  for (int warp = 0; warp < shape.blocks() * kWarps; ++warp) {
    const auto [block, split] = shape.splits.divide(warp / kWarps);
    const auto [way, slice] = shape.slices.divide(warp % kWarps);
    const int k = shape.first_k(split, slice);
    const Steps steps = shape.steps_of(block, bands);
    for (int step = steps.first; step < steps.first + steps.count; ++step) {
      const auto [band, round] = shape.rounds.divide(step);
      const int tile = round * shape.ways + way;
      if (way < shape.ways && tile < shape.tiles && k < shape.k)
        ++counts.at((band * shape.tiles + tile) * slices + k / kSliceK);
    }
  }
  return counts;
}

TEST(Fp4Stream, EverySliceOfEveryTileIsMultipliedOnce) {
  std::mt19937 random(8);  // NOLINT(*-msc32-c,*-msc51-cpp,*-random-generator-seed): the test is repeatable.
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  for (int trial = 0; trial < 200; ++trial) {
    GroupedProblem problem =
        groups_of(8, product(20, std::int64_t{16} * up_to(90), std::int64_t{64} * (1 + up_to(trial + 1))));
    problem.whole.options.sm_limit = 3 + up_to(129);
    const Shape shape = plan_for(problem, kHopper).value_or(Plan{}).shape;
    ASSERT_EQ(shape.k, problem.whole.k);
    EXPECT_LE(shape.blocks(), problem.whole.options.sm_limit);
    EXPECT_LE(shape.ways * shape.slices.value(), kWarps);
    EXPECT_TRUE(std::ranges::all_of(visits(shape, up_to(9)), [](int count) { return count == 1; })) << trial;
  }
}

TEST(Fp4Stream, SharedMemoryIsReadWithoutBankConflicts) {
  std::set<int> codes;
  std::set<int> sums;
  for (int first_row = 0; first_row < kTileRows; first_row += 4) {
    for (int run = 0; run < 4; ++run) {
      std::set<int> banks;
      for (int lane = 0; lane < 16; ++lane) {
        const int offset = code_offset(first_row + lane / 4, 32 * run + lane % 4 * 8);
        EXPECT_EQ(offset, code_offset(first_row + lane / 4, lane % 4 * 8) ^ 32 * run);
        codes.insert(offset);
        banks.insert(offset % 128);
      }
      EXPECT_EQ(banks.size(), 16);
    }
  }
  for (int row = 0; row < kBandRows; row += 2) {
    std::set<int> banks;
    for (int lane = 0; lane < 16; ++lane) {
      sums.insert(sum_offset(lane % 8, row + lane / 8));
      banks.insert(sum_offset(lane % 8, row + lane / 8) % 128);
    }
    EXPECT_EQ(banks.size(), 16);
  }
  EXPECT_EQ(codes.size(), kCodeBytes / 8);
  EXPECT_EQ(*codes.rbegin(), kCodeBytes - 8);
  EXPECT_EQ(sums.size(), 2 * kHalfSumBytes / 8);
  EXPECT_EQ(*sums.rbegin(), 2 * kHalfSumBytes - 8);
}

}  // namespace
}  // namespace plumb::detail::stream
