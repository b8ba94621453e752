// FP8 and FP4 under PDL, in graphs and with pointers into the wrong memory; and a subset for compute-sanitizer.
#include "gpu/cuda.hpp"
#include "gpu/late.hpp"
#include "rig/conversion_trial.hpp"
#include "rig/scaled_trial.hpp"

namespace plumb::rig {
namespace {

/// One small problem for each kind of plan.
std::vector<ScaledCase> cases_for(const Pair& pair) {
  std::vector<ScaledCase> problems{scaled(pair, 256, 256, 512), scaled(pair, 5, 136, 4096), scaled(pair, 70, 150, 290)};
  problems.back().base.a.offset = problems.back().base.b.offset = 1;
  for (const int grouping : groupings_for(pair))
    problems.push_back(scaled_groups(pair, grouping, {40, 0, 133}, 136, 288));
  if (pair.b.is_4_bit()) {  // The streaming kernel, with and without a split of K.
    problems.push_back(scaled(pair, 9, 48, 4352));
    problems.push_back(scaled_groups(pair, PLUMB_SPLIT_M, {3, 0, 18}, 48, 512));
  }
  return problems;
}

class ScaledStreams : public RigTest, public testing::WithParamInterface<Pair> {};

TEST_P(ScaledStreams, LateWritesEachInputInTurn) {
  for (ScaledCase problem : cases_for(GetParam())) {
    const bool whole_epilogue = problem.base.m == 256 || problem.grouping == PLUMB_SPLIT_M;
    if (whole_epilogue) problem.base = with_every_input(problem.base);
    const ScaledTrial trial(problem);
    std::vector<Input> inputs = trial.coded_inputs();
    if (whole_epilogue) inputs.insert(inputs.end(), {Input::c, Input::bias, Input::alpha, Input::beta});
    for (const Input input : inputs) {
      expect_no_faults(trial, std::string("LATE writes ") + name_of(input),
                       [&] { return faults_behind_late_writer(trial, input); });
    }
    expect_no_faults(trial, "LATE reads d", [&] { return faults_behind_late_reader(trial, false); });
    expect_no_faults(trial, "LATE reads the workspace", [&] { return faults_behind_late_reader(trial, true); });
  }
}

// Each call overwrites the workspace that the one before it still reads.
TEST_P(ScaledStreams, AChainOfCallsInAGraph) {
  for (const ScaledCase& problem : cases_for(GetParam())) {
    const ScaledTrial trial(problem);
    expect_no_faults(trial, "in a graph", [&] {
      const Graph graph([&] {
        for (int call = 0; call < 3; ++call) trial.launch();
      });
      trial.prepare();
      graph.replay();
      return trial.faults();
    });
  }
}

TEST_P(ScaledStreams, ScalesInHostMemoryAreRefused) {
  ScaledTrial trial(scaled(GetParam(), 16, 128, 256));
  const std::vector<float> host(1 << 16);
  trial.args.b_scaling.scales.data = host.data();
  trial.prepare();
  EXPECT_EQ(plumb_matmul(&trial.args, trial.workspace, trial.workspace_bytes, backend::main_stream()),
            PLUMB_INVALID_ARGUMENT);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "b_scaling.scales.data", plumb_last_error());
  EXPECT_TRUE(trial.output_is_untouched());
}

std::string pair_name(const testing::TestParamInfo<Pair>& info) { return name_of(info.param); }
INSTANTIATE_TEST_SUITE_P(Fp8, ScaledStreams, testing::ValuesIn(main_fp8_pairs()), pair_name);
INSTANTIATE_TEST_SUITE_P(Fp4, ScaledStreams, testing::ValuesIn(main_fp4_pairs()), pair_name);
INSTANTIATE_TEST_SUITE_P(Int4, ScaledStreams, testing::ValuesIn(main_int4_pairs()), pair_name);
INSTANTIATE_TEST_SUITE_P(W4a8, ScaledStreams, testing::ValuesIn(main_w4a8_pairs()), pair_name);
INSTANTIATE_TEST_SUITE_P(Mxfp8, ScaledStreams, testing::ValuesIn(main_mxfp8_pairs()), pair_name);

using QuantizeBesideAHog = RigTest;

// One multiprocessor cannot hold the 20 tiles of a band, which expect to run together.
TEST_F(QuantizeBesideAHog, RowsAreRightWhenTheirTilesNeverMeet) {
  const SideStream hog_stream;
  ConversionCase problem{
      .coding = coded(PLUMB_FP8_ROW), .rows = 200, .k = 2500, .values = {Order::col}, .special = true};
  expect_same_bits(problem);  // Loading a kernel would wait for the hog.
  problem.surround = [&](const auto& quantize) {
    backend::wait(backend::main_stream());
    Hog hog(device_attribute(cudaDevAttrMultiProcessorCount) - 1, hog_stream.get());
    quantize();
    backend::wait(backend::main_stream());
    EXPECT_TRUE(hog.release()) << "it finished only after the hog had left";
  };
  expect_same_bits(problem);
}

void expect_each_plan_right(const std::vector<Pair>& pairs) {
  for (const Pair& pair : pairs) {
    expect_right(scaled(pair, 256, 256, 256));
    for (const ScaledCase& problem : cases_for(pair)) expect_right(placed(problem, Place::last));
  }
}

using SanitizeScaled = RigTest;

TEST_F(SanitizeScaled, Fp8) { expect_each_plan_right(main_fp8_pairs()); }
TEST_F(SanitizeScaled, Fp4) { expect_each_plan_right(main_fp4_pairs()); }
TEST_F(SanitizeScaled, Int4) { expect_each_plan_right(main_int4_pairs()); }
TEST_F(SanitizeScaled, W4a8) { expect_each_plan_right(main_w4a8_pairs()); }
TEST_F(SanitizeScaled, Mxfp8) { expect_each_plan_right(main_mxfp8_pairs()); }

TEST_F(SanitizeScaled, Quantize) {
  for (int format = PLUMB_FP8_TENSOR; format <= PLUMB_MXFP8; ++format) {
    for (const Order order : {Order::row, Order::col}) {
      ConversionCase problem{.coding = coded(static_cast<plumb_format>(format)), .rows = 130, .k = 288};
      problem.values = {.order = order, .place = Place::last};
      problem.coding.tiled = problem.coding.is_block_scaled() && order == Order::col;
      if (format == PLUMB_FP8_1X128) problem.k_sizes = Sizes{130, 0, 7, 140};
      expect_same_bits(problem);
    }
  }
}

}  // namespace
}  // namespace plumb::rig
