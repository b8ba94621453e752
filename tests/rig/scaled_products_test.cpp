// FP8, FP4 and INT4 products. With integers they are exact, and every block has a scale of its own.
#include <numeric>

#include "rig/scaled_trial.hpp"

namespace plumb::rig {
namespace {

bool on_gpu() { return backend::device() != PLUMB_HOST; }

ScaledCase with_reals(ScaledCase problem) {
  problem.base.values = Fill::reals;
  return problem;
}

ScaledCase with_wide_output(ScaledCase problem) {
  problem.base.wide_d = true;
  return problem;
}

// ---- What holds for every pair

class Scaled : public RigTest, public testing::WithParamInterface<Pair> {
 protected:
  static ScaledCase dense(std::int64_t m, std::int64_t n, std::int64_t k) { return scaled(GetParam(), m, n, k); }
};

TEST_P(Scaled, OneTileThenMore) {
  expect_right(with_wide_output(dense(16, 128, 128)));
  expect_right(with_wide_output(dense(128, 128, 256)));
  expect_right(with_wide_output(dense(256, 256, 256)));
  expect_right(dense(256, 256, 256));
}

TEST_P(Scaled, EmptyAndTinyExtents) {
  for (const auto& [m, n, k] : {std::array{0, 8, 32}, {8, 0, 32}, {9, 17, 0}, {1, 1, 1}, {3, 5, 33}, {130, 2, 127}}) {
    ScaledCase problem = dense(m, n, k);
    problem.base.bias = Bias::row;
    expect_right(problem);
  }
}

// Few multiprocessors make the widest tile that fits the best, and give each block several tiles.
TEST_P(Scaled, EveryTileWidth) {
  for (int width = 16; width <= 272; width += on_gpu() ? 16 : 128) {
    for (const int sm_limit : {0, 2}) {
      ScaledCase problem = dense(width - (sm_limit == 0 ? 0 : width / 16 % 16), 392 + sm_limit / 2, 400);
      problem.base.sm_limit = sm_limit;
      expect_right(problem);
    }
  }
}

// On one multiprocessor the planner takes the tile that has the product's shape. K goes round the longest ring.
TEST_P(Scaled, EveryTileShape) {
  // The streaming kernel would take 128 rows of FP4 weights.
  for (const int height : {61, GetParam().b.is_4_bit() ? 127 : 128}) {
    for (const int width : {16, 29, 64, 125, 192, 250}) {
      for (const bool swapped : {false, true}) {
        ScaledCase problem = dense(swapped ? width : height, swapped ? height : width, on_gpu() ? 2200 : 32);
        problem.base.sm_limit = 1;
        expect_right(problem);
      }
    }
  }
}

// While a ragged tile is written, some warps have no rows. They must still keep step with their warpgroup.
TEST_P(Scaled, AFullTileAfterARaggedOne) {
  for (const int n : {2, 7, 20, 32}) {
    for (const int sm_limit : {0, 1}) {
      ScaledCase problem = dense(sm_limit == 0 && on_gpu() ? 3668 : 84, n, 512);
      problem.base.batch = 5;
      problem.base.sm_limit = sm_limit;
      expect_right(problem);
    }
  }
}

TEST_P(Scaled, SkinnyAndSplit) {
  for (const auto& [m, n, k] :
       {std::array{1, 576, 7168}, {7, 200, 4100}, {64, 136, 8192}, {576, 5, 4096}, {300, 130, 4096}}) {
    expect_right(dense(m, n, k));
  }
}

TEST_P(Scaled, SeveralWaves) {
  expect_right(dense(2304, 2304, 256));
  expect_right(dense(2100, 2177, 650));
  expect_right(dense(24, 20000, 256));
  expect_right(dense(8, 36008, 256));
}

TEST_P(Scaled, RealsStayWithinTheBound) {
  for (const auto& [m, n, k] : {std::array{200, 264, 512}, {16, 136, 16384}, {130, 130, 16384}}) {
    expect_right(with_reals(with_wide_output(dense(m, n, k))));
  }
  expect_right(with_reals(dense(200, 264, 512)));
}

TEST_P(Scaled, BatchesAndBroadcasts) {
  for (int shared = 0; shared < 4; ++shared) {
    ScaledCase problem = dense(40, 200, 288);
    problem.base.batch = 3;
    problem.base.a.shared = shared == 1;
    problem.base.b.shared = shared == 2;
    problem.b.scales.shared = shared == 3;
    expect_right(problem);
  }
}

TEST_P(Scaled, WholeEpilogue) {
  for (const auto& [m, k] : {std::pair{9, 4096}, {200, 256}}) {
    for (int variant = 0; variant < 4; ++variant) {
      ScaledCase problem = dense(m, 139, k);
      Case& base = problem.base = with_every_input(problem.base);
      base.input = variant % 2 == 0 ? PLUMB_BF16 : PLUMB_F16;  // Not always the activations' type.
      base.wide_d = base.wide_bias = variant == 2;
      base.d.order = variant == 1 ? Order::col : Order::row;
      base.bias = variant == 1 ? Bias::col : Bias::row;
      base.addend = variant == 2 ? Addend::in_place : Addend::separate;
      base.activation = std::array{PLUMB_NO_ACTIVATION, PLUMB_RELU, PLUMB_GELU, PLUMB_SILU}[variant];
      base.alpha = 0x1p-7;
      expect_right(problem);
    }
  }
}

TEST_P(Scaled, CodesInAnyLayout) {
  for (int variant = 0; variant < 6; ++variant) {
    ScaledCase problem = dense(70, 150, 290);
    Storage& storage = variant % 2 == 0 ? problem.base.a : problem.base.b;
    if (variant / 2 == 0) storage.order = storage.order == Order::row ? Order::col : Order::row;
    if (variant / 2 == 1) storage.offset = storage.pad = 1;
    if (variant / 2 == 2) storage.step = -2;
    expect_right(problem);
  }
}

TEST_P(Scaled, ScalesInAnyLayout) {
  for (const Storage& storage : {Storage{}, Storage{.order = Order::col}, Storage{.offset = 1, .pad = 1},
                                 Storage{.order = Order::col, .offset = 3, .step = -3, .line_sign = -1}}) {
    for (const bool other_kind : {false, true}) {
      ScaledCase problem = dense(131, 200, 416);
      for (Coding* coding : {&problem.a, &problem.b}) {
        coding->scales = storage;
        coding->tiled = other_kind && coding->is_block_scaled();
        if (other_kind && coding->is_fp8()) coding->scale_type = PLUMB_BF16;
      }
      expect_right(problem);
    }
  }
}

TEST_P(Scaled, AtTheEdgesOfMemory) {
  for (const Place place : {Place::first, Place::last}) {
    for (const auto& [m, n, k] : {std::array{1, 136, 512}, {130, 129, 160}, {33, 257, 2560}}) {
      expect_right(placed(dense(m, n, k), place));
    }
    for (const int grouping : groupings_for(GetParam())) {
      expect_right(placed(scaled_groups(GetParam(), grouping, {130, 0, 1}, 136, 512), place));
    }
  }
}

TEST_P(Scaled, TooLittleWorkspaceIsRightOrRefused) {
  for (const Workspace workspace : {Workspace::one_short, Workspace::none}) {
    for (const int offset : {0, 1}) {
      ScaledCase problem = dense(8, 136, 4096);
      problem.base.workspace = workspace;
      problem.base.b.offset = offset;
      const ScaledTrial trial(problem);
      expect_no_faults(trial, "", [&]() -> std::string {
        trial.prepare();
        if (plumb_matmul(&trial.args, trial.workspace, trial.workspace_bytes, backend::main_stream()) == PLUMB_OK) {
          return trial.faults();
        }
        const std::string message = plumb_last_error();
        const bool converts = offset != 0 || !problem.a.is_fp8() || problem.b.is_4_bit();
        return converts && message.find("workspace") != std::string::npos && trial.output_is_untouched() ? "" : message;
      });
    }
  }
}

TEST_P(Scaled, BatchInvariantRowsKeepTheirBits) {
  const std::int64_t n = on_gpu() ? 200 : 9;
  std::vector<std::uint32_t> tallest;
  for (const auto& [m, sm_limit] : {std::pair{300, 0}, {300, 3}, {1, 0}, {17, 0}, {130, 0}}) {
    ScaledCase problem = with_reals(with_wide_output(dense(m, n, 4096)));
    problem.base.batch_invariant = true;
    problem.base.sm_limit = sm_limit;
    const ScaledTrial trial(problem);
    expect_no_faults(trial, "", [&] {
      trial.prepare();
      trial.launch();
      const std::vector<std::uint32_t> bits = trial.output_bits();
      if (tallest.empty()) tallest = bits;
      return std::equal(bits.begin(), bits.end(), tallest.begin()) ? trial.faults() : "rows differ from M = 300's\n";
    });
  }
}

TEST_P(Scaled, GroupsUnpaddedAndEmpty) {
  for (const int grouping : groupings_for(GetParam())) {
    expect_right(with_wide_output(scaled_groups(GetParam(), grouping, {128, 256}, 128, 256)));
    ScaledCase problem = scaled_groups(GetParam(), grouping, {40, 0, 3, 300, 1, 129, 0, 17}, 200, 416);
    problem.tail = 19;
    expect_right(problem);
    problem.base = with_every_input(problem.base);
    problem.base.sm_limit = 4;
    expect_right(with_reals(problem));
    problem.sizes = {0, 0};
    expect_right(problem);
  }
}

TEST_P(Scaled, GroupsOfEveryTileWidth) {
  Sizes sizes;
  for (int width = 16; width <= 272; width += 16) sizes.push_back(width - width / 16 % 3);
  expect_right(scaled_groups(GetParam(), PLUMB_SPLIT_M, sizes, 264, 384));
}

TEST_P(Scaled, Random) {
  Dice dice(GetParam().a.format * 64 + GetParam().b.format * 8 + GetParam().a.type);
  const double work = std::min(backend::affordable_work(), 5e7);
  for (const Oddness oddness : {Oddness::aligned, Oddness::odd, Oddness::wild}) {
    for (int round = 0; round < 8; ++round) expect_right(random_scaled_case(dice, GetParam(), kDense, oddness, work));
    for (const int grouping : groupings_for(GetParam())) {
      expect_right(random_scaled_case(dice, GetParam(), grouping, oddness, work));
    }
  }
}

std::string pair_name(const testing::TestParamInfo<Pair>& info) { return name_of(info.param); }
INSTANTIATE_TEST_SUITE_P(Fp8, Scaled, testing::ValuesIn(main_fp8_pairs()), pair_name);
INSTANTIATE_TEST_SUITE_P(Fp4, Scaled, testing::ValuesIn(main_fp4_pairs()), pair_name);
INSTANTIATE_TEST_SUITE_P(Mxfp8, Scaled, testing::ValuesIn(main_mxfp8_pairs()), pair_name);
INSTANTIATE_TEST_SUITE_P(Int4, Scaled, testing::ValuesIn(main_int4_pairs()), pair_name);
INSTANTIATE_TEST_SUITE_P(W4a8, Scaled, testing::ValuesIn(main_w4a8_pairs()), pair_name);

void expect_every_pair(const std::vector<Coding>& codings) {
  for (const Coding& a : codings) {
    for (const Coding& b : codings) {
      if ((a.is_plain() && b.is_plain()) || (a.type == PLUMB_E5M2 && b.type == PLUMB_E5M2)) continue;
      expect_right(scaled({a, b}, 131, 140, 290));
      expect_right(scaled({a, b}, 5, 260, 1100));
      for (const int grouping : {PLUMB_SPLIT_M, a.is_fp4() || b.is_fp4() ? PLUMB_SPLIT_N : PLUMB_SPLIT_K}) {
        expect_right(scaled_groups({a, b}, grouping, {37, 0, 150}, 136, 160));
      }
    }
  }
}

// ---- FP8

using Fp8 = RigTest;
const Pair kBlocks{coded(PLUMB_FP8_1X128), coded(PLUMB_FP8_128X128)};
const Pair kRows{coded(PLUMB_FP8_ROW), coded(PLUMB_FP8_ROW)};

TEST_F(Fp8, EveryPairOfFormats) {
  std::vector<Coding> codings{plain(PLUMB_BF16), plain(PLUMB_F16)};
  for (const plumb_format format : {PLUMB_FP8_TENSOR, PLUMB_FP8_ROW, PLUMB_FP8_1X128, PLUMB_FP8_128X128}) {
    codings.push_back(coded(format));
  }
  codings.push_back(coded(PLUMB_FP8_1X128));
  codings.back().type = PLUMB_E5M2;
  expect_every_pair(codings);
}

// CUTLASS 2547 and PyTorch 172439, as autograd lays them out and K-major.
TEST_F(Fp8, WeightGradientsWithEmptyGroups) {
  const Pair pair{coded(PLUMB_FP8_1X128), coded(PLUMB_FP8_1X128)};
  ScaledCase problem = scaled_groups(pair, PLUMB_SPLIT_K, {162, 0, 2577, 446, 0, 83}, 768, 2048);
  expect_right(problem);
  problem.base = with_layout(problem.base, 1);
  expect_right(problem);
  expect_right(scaled_groups(pair, PLUMB_SPLIT_K, {0, 3072, 0, 4096}, 4096, 4096));
}

// DeepGEMM 268.
TEST_F(Fp8, SmallGroups) {
  for (const int most : {8, 16, 32})
    expect_right(scaled_groups(kBlocks, PLUMB_MASKED, {most, 0, 1, most - 1}, 512, 1024));
  expect_right(scaled_groups(kBlocks, PLUMB_SPLIT_M, {1}, 24576, 1536));
}

// PyTorch 133334 and 194497.
TEST_F(Fp8, RowScalesAtTheEdgeAndOffTheGrid) {
  ScaledCase problem = scaled(kRows, 8352, 1536, 4096);
  problem.a.scales.place = problem.b.scales.place = Place::last;
  expect_right(problem);
  problem = scaled(kRows, 128, 128, 128);
  problem.base.bias = Bias::row;
  problem.base.bias_storage.offset = problem.a.scales.offset = problem.b.scales.offset = 1;
  expect_right(problem);
}

// vLLM 44572 and CUTLASS 3144.
TEST_F(Fp8, DecodeShapes) {
  for (int m = 1; m <= 15; ++m) expect_right(scaled(kBlocks, m, m % 7 == 1 ? 2112 : 192, 7168));
  expect_right(scaled(kBlocks, 3, 24576, 1536));
  expect_right(scaled(kBlocks, 63, 16384, 5120));
}

// ---- FP4

using Fp4 = RigTest;

TEST_F(Fp4, EveryPairOfFormats) {
  std::vector<Coding> codings{plain(PLUMB_BF16), plain(PLUMB_F16), coded(PLUMB_NVFP4), coded(PLUMB_MXFP4)};
  codings.push_back(coded(PLUMB_NVFP4));
  codings.back().tiled = true;
  expect_every_pair(codings);
}

/// Each row of the weights has one of the scale codes.
void expect_exact_scales(Coding activations, plumb_format format, int first, int last) {
  Coding weights = coded(format);
  weights.first_scale = first;
  weights.last_scale = last;
  for (const int m : {8, 100, 600, 2100}) expect_right(with_wide_output(scaled({activations, weights}, m, 128, 32)));
  for (const Sizes& sizes : {Sizes{3, 20}, Sizes{200, 130}, Sizes{12, 2}})
    expect_right(with_wide_output(scaled_groups({activations, weights}, PLUMB_SPLIT_M, sizes, 128, 256)));
  for (const int m : {3, 9}) expect_right(with_wide_output(scaled({activations, weights}, m, 128, 288)));  // Streamed.
}

TEST_F(Fp4, EveryFiniteNvfp4Scale) {
  for (const Coding& activations : {plain(PLUMB_BF16), plain(PLUMB_F16), coded(PLUMB_NVFP4)}) {
    for (const int sign : {0, 0x80}) expect_exact_scales(activations, PLUMB_NVFP4, sign, sign + 0x7E);
  }
}

TEST_F(Fp4, EveryMxfp4ScaleWhoseWeightsAreFinite) {
  for (const plumb_dtype type : {PLUMB_BF16, PLUMB_F16}) {
    expect_exact_scales({.type = type, .exponent = 13}, PLUMB_MXFP4, 0, 126);
    expect_exact_scales({.type = type, .exponent = -14}, PLUMB_MXFP4, 127, 252);
  }
}

// Few rows by whole tiles of 16 weights go to the streaming kernel. Most other tests have ragged weights, which do not.
class Streamed : public Scaled {};
INSTANTIATE_TEST_SUITE_P(Fp4, Streamed, testing::ValuesIn(main_fp4_pairs()), pair_name);
INSTANTIATE_TEST_SUITE_P(Int4, Streamed, testing::ValuesIn(main_int4_pairs()), pair_name);

TEST_P(Streamed, Dense) {
  for (const auto& [m, n, k] :
       {std::array{1, 16, 128}, {8, 720, 768}, {9, 208, 2880}, {16, 176, 4096}, {13, 80, 4160}, {144, 3, 1088}}) {
    for (const int sm_limit : {0, 2}) {
      ScaledCase problem = dense(m, n, k);
      problem.a.scales = problem.b.scales = {};  // Rows as close as a checkpoint has them.
      if (sm_limit != 0) problem.base = with_every_input(problem.base);
      problem.base.sm_limit = sm_limit;
      expect_right(sm_limit == 0 ? placed(problem, Place::last) : problem);
    }
  }
}

TEST_P(Streamed, Groups) {
  for (const auto& [n, k] : {std::pair{176, 768}, {48, 4160}}) {
    ScaledCase problem = scaled_groups(GetParam(), PLUMB_SPLIT_M, {0, 5, 35, 0, 0, 8, 1, 9, 16, 0}, n, k);
    problem.tail = 7;
    expect_right(placed(problem, Place::last));
    problem.base = with_every_input(problem.base);
    problem.base.sm_limit = 3;
    expect_right(with_reals(problem));
    problem.sizes = {0, 0};
    expect_right(problem);
  }
}

// FlashInfer 2861 and Triton 10772.
TEST_F(Fp4, ScalePaddingNeverChangesAResult) {
  for (const bool tiled : {false, true}) {
    for (const int padding : {0x00, 0x7E, 0x7F}) {
      Coding coding = coded(PLUMB_NVFP4);
      coding.tiled = tiled;
      coding.padding = padding;
      expect_right(scaled({coding, coding}, 29, 256, 512));
      expect_right(scaled({coding, coding}, 29, 200, 528));
    }
    Coding coding = coded(PLUMB_MXFP4);
    coding.tiled = tiled;
    expect_right(scaled({plain(PLUMB_BF16), coding}, 16, 2880, 2880));
    expect_right(scaled({coding, coding}, 16, 2880, 2880));
  }
}

// FlashInfer 5221.
TEST_F(Fp4, ManyExpertsGiveTheSameBitsEachTime) {
  Dice dice(10);
  for (const Coding& activations : {plain(PLUMB_BF16), coded(PLUMB_NVFP4)}) {
    const ScaledTrial trial(with_reals(scaled_groups({activations, coded(PLUMB_NVFP4)}, PLUMB_SPLIT_M,
                                                     random_sizes(dice, 512, 5), on_gpu() ? 128 : 8, 256)));
    expect_no_faults(trial, "", [&] {
      trial.prepare();
      trial.launch();
      const std::vector<std::uint32_t> first = trial.output_bits();
      trial.launch();
      return trial.output_bits() == first ? trial.faults() : "the second call gave other bits\n";
    });
  }
}

}  // namespace
}  // namespace plumb::rig
