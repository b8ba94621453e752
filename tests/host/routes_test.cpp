// What is done to quantised operands before a kernel reads them.
#include "plan/routes.hpp"

#include <gtest/gtest.h>

#include "host/targets.hpp"
#include "plumb/core/error.hpp"

namespace plumb::detail {
namespace {

/// Aligned row-major operands. NVFP4 has a global scale.
Problem product(Format a, Format b, std::int64_t m, std::int64_t n, std::int64_t k = 1024) {
  Problem problem{.m = m, .n = n, .k = k, .output = {.d = {1 << 30, 0, n, 1, DType::bf16}}};
  const auto operand = [&](Format format, Scaling& scaling) -> Operand {
    if (format == Format::none) return {1 << 28, 0, k, 1, DType::f16};
    const DType block_scales = format == Format::nvfp4 ? DType::e4m3 : DType::e8m0;
    scaling = {.scales = {1 << 29, 0, scale_cols(format, k), 1, is_fp8(format) ? DType::f32 : block_scales},
               .format = format};
    if (format == Format::nvfp4) scaling.global = {.address = 1 << 27, .type = DType::f32};
    return {1 << 28, 0, is_fp4(format) ? k / 2 : k, 1, is_fp4(format) ? DType::e2m1 : DType::e4m3};
  };
  problem.a = operand(a, problem.a_scaling);
  problem.b = operand(b, problem.b_scaling).transposed();
  return problem;
}

/// The kernel's name, without its tile.
std::string route_of(const Problem& problem, const Target& target = kH100, std::size_t workspace = SIZE_MAX) {
  const std::string words = kernel_of(problem, target, {.bytes = workspace});
  const std::size_t last = words.rfind("+ ");
  return words.substr(0, words.find(' ', last == std::string::npos ? 0 : last + 2));
}

Problem in_groups(Problem problem, Grouping grouping, int count) {
  problem.batch = count;
  problem.groups = {.grouping = grouping, .data = 1 << 10};
  return problem;
}

TEST(Routes, ReadableOperandsAreNotCopied) {
  EXPECT_EQ(route_of(product(Format::fp8_1x128, Format::fp8_128x128, 5, 300)), "hopper-fp8");
  EXPECT_EQ(route_of(product(Format::none, Format::nvfp4, 17, 32768)), "hopper-fp4");
  EXPECT_EQ(route_of(product(Format::nvfp4, Format::none, 4096, 64)), "hopper-fp4");
}

TEST(Routes, Fp8Beside4BitsIsDequantisedOnlyWhereItsTensorCoresCannotHelp) {
  const auto with_rows = [](std::int64_t m) { return product(Format::fp8_row, Format::mxfp4, m, 4096); };
  EXPECT_EQ(route_of(with_rows(9)), "hopper-mxfp4-fp8");
  EXPECT_EQ(route_of(with_rows(2 * kMostRowsForFp4Kernel).transposed()), "hopper-mxfp4-fp8");
  EXPECT_EQ(route_of(in_groups(with_rows(500), Grouping::split_m, 4)), "hopper-grouped-mxfp4-fp8");
  EXPECT_EQ(route_of(with_rows(500), kA100), "dequantise A + dequantise B + portable");

  Problem few = with_rows(8);
  EXPECT_EQ(route_of(few), "dequantise A + stream-dense-fp4");
  EXPECT_EQ(route_of(with_rows(stream::kBandRows), kRtx5090), "dequantise A + stream-fp4");
  EXPECT_EQ(route_of(few, kH100, 0), "hopper-mxfp4-fp8");
  few.options.batch_invariant = true;
  EXPECT_EQ(route_of(few), "hopper-mxfp4-fp8");
  few.a.type = DType::e5m2;
  EXPECT_EQ(route_of(few), "dequantise A + hopper-fp4");
}

TEST(Routes, FewRowsBesideFp8AreQuantisedAsTheyAreStreamed) {
  const auto by_blocks = [](std::int64_t m) { return product(Format::none, Format::fp8_128x128, m, 4096); };
  EXPECT_EQ(route_of(by_blocks(4)), "stream-fp8");
  EXPECT_EQ(route_of(by_blocks(4).transposed()), "stream-fp8");
  EXPECT_EQ(route_of(by_blocks(5)), "quantise A + hopper-fp8");
  EXPECT_EQ(route_of(in_groups(by_blocks(32), Grouping::split_m, 8)), "stream-grouped-fp8");
  EXPECT_EQ(route_of(by_blocks(4), kRtx5090), "quantise A + sm120-fp8");
}

TEST(Routes, StreamedGroupsOf16BitsKeepTheWorkspaceOfTheOthers) {
  const auto groups = [](std::int64_t m, std::int64_t k) {
    return in_groups(product(Format::none, Format::none, m, 256, k), Grouping::split_m, 8);
  };
  EXPECT_EQ(route_of(groups(48, 4096)), "stream-grouped");
  EXPECT_EQ(route_of(groups(49, 4096)), "light-grouped");
  const std::size_t least = plan(groups(900, 64), kH100, {}).workspace_bytes;
  EXPECT_EQ(plan(groups(8, 4096), kH100, {}).workspace_bytes, least);
  // This K is too long to be streamed without partial sums. It is split only if there is room.
  EXPECT_EQ(plan(groups(8, 8192), kH100, {0, least}).workspace_bytes, least);
}

TEST(Routes, OddFp8IsRepackedIfThereIsRoom) {
  const Problem problem = product(Format::fp8_row, Format::fp8_row, 64, 64, 1000);
  EXPECT_EQ(route_of(problem), "repack A + repack B + hopper-fp8");
  EXPECT_EQ(route_of(problem, kH100, 2 * 64 * 1000), "portable-fp8");
  EXPECT_EQ(plan(problem, kH100, {.bytes = 0}).workspace_bytes, 0);
}

TEST(Routes, InvariantFp8NeverChangesKernelForLackOfRoom) {
  Problem problem = product(Format::fp8_row, Format::fp8_row, 64, 64, 1000);
  problem.options.batch_invariant = true;
  EXPECT_EQ(route_of(problem, kH100, 0), "repack A + repack B + hopper-fp8");
  EXPECT_GT(plan(problem, kH100, {.bytes = 0}).workspace_bytes, 0);
}

TEST(Routes, CopiesLieApartInsideAnyWorkspace) {
  Problem problem = product(Format::none, Format::fp8_128x128, 7, 9, 1000);
  problem.options.batch_invariant = true;
  const std::size_t bytes = plan(problem, kH100).workspace_bytes;
  for (const std::uintptr_t workspace : {4096, 4097, 4223}) {
    const convert::QuantizeJob a = step_of<convert::Quantize>(problem, kH100, {workspace, bytes}).job;
    const AlignedRows<std::byte> b = step_of<convert::Relayout>(problem, kH100, {workspace, bytes}).jobs[0].to;
    EXPECT_EQ(a.scaling.format, Format::fp8_1x128);
    EXPECT_EQ(a.scaling.scales.row_stride, 1);
    EXPECT_EQ((a.codes.address | a.codes.row_stride | b.first.address()) % 128, 0);
    EXPECT_GE(b.first.address(), workspace);
    EXPECT_LT(b.at(0, 8, 999).address(), a.codes.address);
    EXPECT_LT(a.codes.address_of(0, 6, 999), a.scaling.scales.address);
    EXPECT_LT(a.scaling.address_of(0, 6, 7), workspace + bytes);
  }
}

TEST(Routes, Fp4TakesTheBestKernelOfEachGpu) {
  const Problem pair = product(Format::nvfp4, Format::nvfp4, 520, 64);
  EXPECT_EQ(route_of(pair, kRtx5090), "sm120-fp4");
  EXPECT_EQ(route_of(pair, kA100), "dequantise A + dequantise B + warp");
  EXPECT_EQ(route_of(pair), "dequantise B + hopper-fp4");
  EXPECT_EQ(steps_of<DecodeFp4>(plan(pair, kH100)).size(), 1U);  // It leaves the global scale to the kernel.
  EXPECT_TRUE(step_of<Gemm>(pair).b.scaling.global.present());
  // gpt-oss has 90 scales in a row.
  EXPECT_EQ(route_of(product(Format::none, Format::mxfp4, 32, 16384, 2880)), "hopper-fp4-words");
  EXPECT_EQ(route_of(product(Format::nvfp4, Format::nvfp4, 8, 64, 2880)), "dequantise A + stream-dense-fp4");
  EXPECT_EQ(route_of(in_groups(product(Format::none, Format::mxfp4, 320, 64, 2880), Grouping::split_m, 4)),
            "hopper-grouped-fp4-words");
}

Problem int4_product(std::int64_t m, DType rows, DType scales, int group_shift = 7) {
  constexpr std::int64_t kDepth = 768;
  Problem problem = product(Format::none, Format::mxfp4, m, 256, kDepth);
  problem.a.type = rows;
  problem.b.type = DType::u4;
  problem.b_scaling = {.scales = {1 << 29, 0, kDepth >> group_shift, 1, scales},
                       .zero_points = {1 << 27, 0, kDepth >> group_shift, 1, DType::u8},
                       .format = Format::int4,
                       .group_shift = static_cast<std::uint8_t>(group_shift)};
  return problem;
}

TEST(Routes, Int4IsReadInPlaceInEveryGroupSize) {
  for (const int shift : {5, 6, 7}) {
    const auto by = [&](std::int64_t rows) { return int4_product(rows, DType::bf16, DType::f16, shift); };
    for (const Target& target : {kA100, kB200, kRtx5090}) EXPECT_EQ(route_of(by(16), target), "stream-int4");
    // Six zero points in a row are not whole words.
    EXPECT_EQ(route_of(by(16)), shift < 7 ? "stream-dense-int4" : "stream-int4");
    for (const int rows : {stream::kMostDenseRows + 1, 500}) EXPECT_EQ(route_of(by(rows)), "hopper-int4");
    for (const int rows : {100, 1000})
      EXPECT_EQ(route_of(in_groups(by(rows), Grouping::split_m, 4)), "hopper-grouped-int4");
  }
}

TEST(Routes, Int4BesideManyRowsKeepsItsRange) {
  constexpr std::int64_t kMany = kMostRowsForFp4Kernel + 1;
  EXPECT_EQ(route_of(int4_product(kMany, DType::bf16, DType::bf16)), "dequantise B + hopper");
  EXPECT_EQ(route_of(int4_product(kMany, DType::f16, DType::f16)), "hopper-int4");
  for (const DType scales : {DType::f16, DType::bf16})
    EXPECT_EQ(route_of(int4_product(kMany, DType::f16, scales), kA100), "split A + dequantise B + portable");
}

TEST(Routes, OneRowIsSpreadOverSm120) {
  for (const Format format : {Format::nvfp4, Format::mxfp8}) {
    for (const auto& [n, k] : {std::pair{4096, 4096}, {4096, 14336}, {1024, 16384}}) {
      const Candidate choice = step_of<Gemm>(product(format, format, 1, n, k), kRtx5090).choice;
      EXPECT_EQ(choice.row().tile_n, 32) << n << " x " << k;
      EXPECT_GE(choice.clusters, 80) << n << " x " << k;
    }
  }
}

TEST(Routes, Sm120GroupsGetTheTileThatSuitsTheirRows) {
  for (const auto& [format, name] : {std::pair{Format::none, ""},
                                     {Format::fp8_row, "-fp8"},
                                     {Format::fp8_1x128, "-fp8"},
                                     {Format::nvfp4, "-fp4"},
                                     {Format::mxfp8, "-mxfp8"}}) {
    for (const auto& [rows, tile] : {std::pair{8, " 128x32"}, {200, " 128x128"}}) {
      const Problem problem = in_groups(product(format, format, 16 * rows, 512), Grouping::split_m, 16);
      EXPECT_EQ(kernel_of(problem, kRtx5090), std::string("sm120-grouped") + name + tile);
    }
  }
}

TEST(Routes, Sm120LeavesGroupsThatNoOneMapCanServe) {
  Problem problem = in_groups(product(Format::none, Format::none, 512, 512), Grouping::split_k, 4);
  EXPECT_EQ(route_of(problem, kRtx5090), "portable-grouped");
  problem.groups.grouping = Grouping::split_m;
  problem.a = {problem.a.address, 0, 1, 512, DType::f16};  // A group would start within a line.
  EXPECT_EQ(route_of(problem, kRtx5090), "portable-grouped");
}

TEST(Routes, OddFp8ReachesSm120OnlyByACopy) {
  Problem problem = product(Format::fp8_row, Format::fp8_row, 64, 64, 1000);
  EXPECT_EQ(route_of(problem, kRtx5090), "repack A + repack B + sm120-fp8");
  EXPECT_EQ(route_of(problem, kRtx5090, 0), "portable-fp8");
  problem.options.batch_invariant = true;
  EXPECT_EQ(route_of(problem, kRtx5090, 0), "repack A + repack B + sm120-fp8");
}

TEST(Routes, Mxfp8IsDecodedToBf16WhereNoTensorCoreTakesIt) {
  const Problem problem = product(Format::none, Format::mxfp8, 512, 512);
  EXPECT_EQ(route_of(problem, kB200), "quantise A + tcgen05-mxfp8");
  EXPECT_EQ(route_of(problem, kRtx5090), "quantise A + sm120-mxfp8");
  EXPECT_EQ(route_of(problem), "quantise A + dequantise A + dequantise B + hopper");
  EXPECT_EQ(step_of<Gemm>(problem).a.type, DType::bf16);
  EXPECT_EQ(route_of(product(Format::mxfp8, Format::mxfp8, 4096, 512), kA100),
            "dequantise A + dequantise B + portable");
}

TEST(Routes, Sm120MultipliesE4m3ByMxfp4AsItIs) {
  Problem problem = product(Format::fp8_row, Format::mxfp4, 512, 512);
  EXPECT_EQ(route_of(problem, kRtx5090), "sm120-mxfp4-fp8");
  EXPECT_EQ(route_of(in_groups(problem, Grouping::split_m, 4), kRtx5090), "sm120-grouped-mxfp4-fp8");
  problem.a.type = DType::e5m2;
  EXPECT_EQ(route_of(problem, kRtx5090), "dequantise A + dequantise B + sm120");
}

TEST(Routes, Fp4IsDecodedOnceBesideManyRows) {
  Problem problem = product(Format::none, Format::nvfp4, kMostRowsForFp4Kernel + 1, 64);
  EXPECT_EQ(route_of(problem), "dequantise B + hopper");
  EXPECT_EQ(step_of<DecodeFp4>(problem).shape.type, DType::f16);
  EXPECT_EQ(step_of<Gemm>(problem).outputs.result.alpha.address, problem.b_scaling.global.address);
  problem.output.alpha.value = 2;
  EXPECT_EQ(step_of<Gemm>(problem).outputs.result.alpha.address, step_of<convert::ScaleAlphas>(problem).to.address());
  EXPECT_EQ(route_of(problem, kH100, 64 * 1024), "hopper-fp4");
  problem.options.batch_invariant = true;
  EXPECT_EQ(route_of(problem), "hopper-fp4");
}

TEST(Routes, BesideFewerRowsOnlySmallFp4WeightsAreDecodedOnce) {
  EXPECT_EQ(route_of(product(Format::none, Format::nvfp4, 640, 1792, 1152)), "dequantise B + hopper");
  EXPECT_EQ(route_of(product(Format::nvfp4, Format::none, 1792, 640, 1152)), "dequantise A + hopper");
  EXPECT_EQ(route_of(product(Format::none, Format::nvfp4, 256, 28672, 4096)), "hopper-fp4");
}

TEST(Routes, RowsArePermutedOnlyBesideManyWeightsAndIfTheirBitsMayChange) {
  const auto permutes = [](const Problem& problem, std::size_t workspace = SIZE_MAX) {
    return kernel_of(problem, kH100, {.bytes = workspace}).ends_with("permuted");
  };
  const auto experts = [](std::int64_t rows, std::int64_t n) {
    return in_groups(product(Format::none, Format::mxfp4, 32 * rows, n, 4096), Grouping::split_m, 32);
  };
  for (Problem problem :
       {product(Format::none, Format::nvfp4, 32, 57344, 8192), experts(20, 4096), experts(80, 4096)}) {
    EXPECT_TRUE(permutes(problem));
    EXPECT_FALSE(permutes(problem, 100'000));
    problem.options.batch_invariant = true;
    EXPECT_FALSE(permutes(problem));
  }
  EXPECT_FALSE(permutes(product(Format::none, Format::nvfp4, 32, 1024)));
  EXPECT_FALSE(permutes(experts(20, 128)));
  EXPECT_FALSE(permutes(experts(300, 4096)));
}

TEST(Routes, Mxfp4IsNeverDecodedIntoFp16) {
  const Problem problem = product(Format::none, Format::mxfp4, kMostRowsForFp4Kernel + 1, 64);
  EXPECT_EQ(route_of(problem), "hopper-fp4");
  EXPECT_EQ(route_of(problem, kA100), "split A + dequantise B + warp");
  EXPECT_EQ(step_of<convert::Dequantize>(problem, kA100).job.values.type, DType::bf16);
}

TEST(Routes, BatchInvariantPassesDoNotDependOnM) {
  for (const int m : {2, 64, 100000}) {
    Problem problem = product(Format::nvfp4, Format::nvfp4, m, 64);
    problem.options.batch_invariant = true;
    EXPECT_EQ(route_of(problem), "dequantise A + hopper-fp4");
  }
}

TEST(Routes, EachMatrixGetsItsGlobalScale) {
  Problem problem = product(Format::none, Format::nvfp4, 80, 64);
  problem.batch = 3;
  problem.b_scaling.global.batch_stride = 1;
  const auto third_alpha = [](const Problem& x) { return (step_of<convert::ScaleAlphas>(x, kA100).to + 2).address(); };
  EXPECT_EQ(steps_of<Gemm>(plan(problem, kA100)).at(2).outputs.result.alpha.address, third_alpha(problem));
  const Problem grouped = in_groups(problem, Grouping::split_m, 3);
  EXPECT_EQ(group_of(step_of<SetUpGroups>(grouped, kA100).problem, 2, 0, 8).output.alpha.address, third_alpha(grouped));
}

TEST(Routes, SplitKIsSpread) {
  const Problem problem = in_groups(product(Format::fp8_1x128, Format::none, 64, 64), Grouping::split_k, 5);
  EXPECT_EQ(route_of(problem), "repack A + quantise B + hopper-grouped-fp8");
  const Problem ready = step_of<SetUpGroups>(problem).problem;
  EXPECT_TRUE(ready.groups.spread_k);
  EXPECT_GE(ready.a.row_stride, (8 + 5) * 128);
  EXPECT_GE(ready.b.col_stride, (8 + 5) * 128);
}

TEST(Routes, NoDepthIsAnOrdinaryProduct) {
  EXPECT_EQ(route_of(product(Format::none, Format::fp8_row, 8, 8, 0)), "portable");
}

}  // namespace
}  // namespace plumb::detail
