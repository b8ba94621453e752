// The streaming FP4 kernel's plans and shared-memory layout.
#include "steps/stream.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <vector>

#include "host/targets.hpp"
#include "kernels/gemm/stream/layout.hpp"

namespace plumb::detail::stream {
namespace {

Problem product(std::int64_t m, std::int64_t n, std::int64_t k, Format format = Format::nvfp4) {
  return {.m = m,
          .n = n,
          .k = k,
          .a = {1 << 20, 0, k, 1, DType::bf16},
          .b = {1 << 28, 0, 1, k / 2, DType::e2m1},
          .output = {.d = {1 << 30, 0, n, 1, DType::bf16}},
          .b_scaling = {.scales = {1 << 29, 0, scale_cols(format, k), 1, DType::e4m3}, .format = format}};
}

Problem groups_of(std::int64_t groups, Problem problem) {
  problem.batch = groups;
  problem.groups = {.grouping = Grouping::split_m, .data = 1 << 10};
  return problem;
}

bool streams(const Problem& problem, const Target& target = kH100, Workspace workspace = {}) {
  return !detail::steps_of<Gemm>(plan(problem, target, workspace)).empty();
}

TEST(Fp4Stream, TakesDecodeShapesAsCheckpointsStoreThem) {
  for (const Target& target : {kH100, kRtx5090}) {
    for (const Problem& problem : {product(1, 28672, 4096), product(16, 2880, 2880, Format::mxfp4)}) {
      const Shape shape = step_of<Gemm>(problem, target).shape;
      EXPECT_EQ(plan(problem, target).steps.size(), 1);
      EXPECT_EQ(shape.tiles * kTileRows, problem.n);
      EXPECT_LE(SharedPlan(shape.format, shape.held_rounds).bytes(), target.shared_bytes);
      EXPECT_TRUE(streams(problem.transposed(), target));
    }
    EXPECT_TRUE(streams(groups_of(128, product(512, 2048, 768)), target));
  }
}

TEST(Fp4Stream, AGatedTileHasEightRowsOfEitherHalf) {
  Problem problem = groups_of(32, product(4, 5760, 2880, Format::mxfp4));
  problem.gate = {.order = GateOrder::up_first, .gated = {1 << 27, 0, 2880, 1, DType::bf16}};
  const Gemm halves = step_of<Gemm>(problem);
  EXPECT_EQ(halves.shape.tile_step, 8);
  EXPECT_EQ(halves.operands.lower_codes.value(), 2880 * 1440);
  EXPECT_EQ(halves.operands.lower_scales.value(), 2880 * 90);

  problem.gate.order = GateOrder::interleaved;
  const Gemm woven = step_of<Gemm>(problem);
  EXPECT_EQ(woven.shape.tile_step, 16);
  EXPECT_EQ(woven.operands.lower_codes.value(), 8 * 1440);
}

TEST(Fp4Stream, HopperTakesSmallWeightsInBandsOfRows) {
  const Problem problem = product(41, 640, 3328);
  const Shape shape = step_of<Gemm>(problem).shape;
  EXPECT_EQ(shape.dense_bands, 3);
  EXPECT_EQ(shape.rows_from(32), 9);
  EXPECT_LE(3 * shape.blocks(), kH100.sms);
  EXPECT_TRUE(streams(problem.transposed()));
  EXPECT_FALSE(streams(problem, kRtx5090));

  Problem limited = problem;
  limited.options.sm_limit = 2;
  EXPECT_FALSE(streams(limited));
}

TEST(Fp4Stream, LeavesTheRestToOtherKernels) {
  Problem invariant = product(8, 256, 1024);
  invariant.options.batch_invariant = true;
  for (const Problem& problem :
       {invariant, product(17, 32768, 4096), product(8, 250, 1024), product(8, 256, 1040), product(0, 16, 256)})
    EXPECT_FALSE(streams(problem));
  EXPECT_FALSE(streams(groups_of(kMostGroups + 1, product(8, 256, 1024))));
  EXPECT_FALSE(streams(groups_of(4, product(4 * kMostMeanRows + 1, 256, 1024))));
}

TEST(Fp4Stream, ReadsACopyOfUnalignedWeights) {
  Problem shifted = product(8, 256, 1024);
  shifted.b.address += 8;
  EXPECT_EQ(kernel_of(shifted), "repack B + stream-dense-fp4");
}

TEST(Fp4Stream, ALongKNeedsItsWorkspace) {
  const Problem problem = product(16, 4096, 14336);
  const std::size_t bytes = plan(problem, kH100).workspace_bytes;
  const auto [operands, gate, shape, int4, fp8, routing, kernel] = step_of<Gemm>(problem, kH100, {4097, bytes});
  EXPECT_EQ(shape.splits.value(), 4);
  EXPECT_GE(operands.row_groups.address(), (operands.partials + 4 * 16 * 4096).address());
  EXPECT_LE((operands.row_groups + 16).address(), 4097 + bytes);
  EXPECT_FALSE(streams(problem, kH100, {4097, bytes - 1}));
}

/// How often each slice of each tile of each band is multiplied.
std::vector<int> visits(const Shape& shape, int bands) {
  const int slices = ceil_div(shape.k, kSliceK);
  std::vector<int> counts(static_cast<std::size_t>(bands) * shape.tiles * slices);
  for (int warp = 0; warp < shape.blocks() * kWarps; ++warp) {
    const auto [block, split] = shape.splits.divide(warp / kWarps);
    const auto [way, slice] = shape.slices.divide(warp % kWarps);
    const int k = shape.first_k(split, slice).value();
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
    Problem problem =
        groups_of(8, product(20, std::int64_t{16} * up_to(90), std::int64_t{64} * (1 + up_to(trial + 1))));
    problem.options.sm_limit = 3 + up_to(129);
    const Shape shape = step_of<Gemm>(problem).shape;
    ASSERT_EQ(shape.k, problem.k);
    EXPECT_LE(shape.blocks(), problem.options.sm_limit);
    EXPECT_LE(shape.ways * shape.slices.value(), kWarps);
    EXPECT_TRUE(std::ranges::all_of(visits(shape, up_to(9)), [](int count) { return count == 1; })) << trial;
  }
}

TEST(Fp4Stream, HoppersDenseKernelTakesScalesInWholeWords) {
  const Problem problem = product(16, 4096, 4096);
  EXPECT_EQ(kernel_of(problem), "stream-dense-fp4");
  EXPECT_LE(step_of<Gemm>(problem).shared_bytes(), kH100.shared_bytes);
  EXPECT_EQ(kernel_of(problem, kRtx5090), "stream-fp4");
  EXPECT_EQ(kernel_of(product(16, 2880, 2880, Format::mxfp4)), "stream-fp4");
  EXPECT_EQ(kernel_of(groups_of(2, problem)), "stream-grouped-fp4");
}

TEST(Fp4Stream, EightRowsOfCodesAndTwoOfActivationsLieInDifferentBanks) {
  std::set<int> codes, by_eights, by_sixteens;
  for (int lane = 0; lane < 8; ++lane) {
    codes.insert(code_offset(lane, Constant<48>{}).value() % 128);
    by_eights.insert(staged_offset<8>(lane / 4, lane % 4).value() % 64);
    by_sixteens.insert(staged_offset<16>(lane / 4, lane % 4 * 2).value() % 64);
  }
  for (const std::set<int>& banks : {codes, by_eights, by_sixteens}) EXPECT_EQ(banks.size(), 8);
}

TEST(Fp4Stream, SharedMemoryIsReadWithoutBankConflicts) {
  std::set<int> codes;
  std::set<int> sums;
  for (int first_row = 0; first_row < kTileRows; first_row += 4) {
    for (int run = 0; run < 4; ++run) {
      std::set<int> banks;
      for (int lane = 0; lane < 16; ++lane) {
        const int offset = code_offset(first_row + lane / 4, 32 * run + lane % 4 * 8).value();
        EXPECT_EQ(offset, code_offset(first_row + lane / 4, lane % 4 * Constant<8>{}).value() ^ 32 * run);
        codes.insert(offset);
        banks.insert(offset % 128);
      }
      EXPECT_EQ(banks.size(), 16);
    }
  }
  for (int row = 0; row < kBandRows; row += 2) {
    std::set<int> banks;
    for (int lane = 0; lane < 16; ++lane) {
      const int byte = 4 * sum_offset(lane % 8, row / 2).value() + lane / 8 * 8;
      sums.insert(byte);
      banks.insert(byte % 128);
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
