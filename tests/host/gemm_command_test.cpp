#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdio>
#include <nlohmann/json.hpp>
#include <sstream>

#include "gemm/operands.hpp"
#include "gemm/verify.hpp"
#include "selftest/report.hpp"

namespace plumb::cli {
namespace {

struct Outcome {
  int status;
  std::string output;
};

Outcome run(const std::string& arguments) {
  // NOLINTNEXTLINE(bugprone-command-processor): users start the command from a shell too.
  FILE* pipe = popen(("'" PLUMB_COMMAND "' " + arguments + " 2>&1").c_str(), "r");
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

Outcome gemm(const std::string& flags) { return run("gemm " + flags); }

TEST(GemmCommand, PrintsThePlanTheErrorAndTheSpeed) {
  const auto [status, output] = gemm("--m 33 --n 65 --k 17 --device cpu");
  EXPECT_EQ(status, 0);
  for (const char* part : {"33 x 65 x 17, bf16 to bf16", "back end   cpu", "kernel", "why",
                           "all 2145 elements: within rounding", "TFLOP/s"}) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, part, output);
  }
}

// On the GPU if there is one.
TEST(GemmCommand, TakesEveryFlag) {
  const auto [status, output] = gemm(
      "--m 70 --n 35 --k 99 --batch 3 --dtype fp16 --out-dtype fp32 --a-layout col --b-layout row --d-layout col "
      "--lda 71 --ldb 40 --ldd 77 --a-offset 1 --b-offset 3 --d-offset 5 --alpha 0.1 --beta -2 --bias "
      "--activation gelu_tanh --tf32 --batch-invariant --no-pdl --sm-limit 4 --workspace 1000 --workspace-offset 1 "
      "--seed 7 --json");
  ASSERT_EQ(status, 0) << output;
  const auto report = nlohmann::json::parse(output);
  EXPECT_EQ(report["ok"], true);
  EXPECT_EQ(report["out_dtype"], "fp32");
  EXPECT_EQ(report["sampled"], false);
  EXPECT_EQ(report["checked_elements"], 3 * 70 * 35);
  EXPECT_LT(report["error"], 1e-5);
  EXPECT_NEAR(report["tflops"].get<double>() * report["time_us"].get<double>(), 2e-6 * 3 * 70 * 35 * 99, 1e-9);
}

TEST(GemmCommand, RunsEachGrouping) {
  for (const auto& [flags, elements, products] : {
           std::tuple{"--sizes 3,0,20", 40 * 24, 23 * 24 * 32},
           {"--groups 7", 40 * 24, 40 * 24 * 32},
           {"--groups 0", 40 * 24, 0},
           {"--grouping n --sizes 3,0,20", 40 * 24, 40 * 23 * 32},
           {"--grouping k --sizes 3,0,20 --groups 3", 3 * 40 * 24, 40 * 24 * 23},
           {"--grouping masked --sizes 3,0,40", 43 * 24, 43 * 24 * 32},
           {"--grouping list --sizes 3,0,40 --a-offset 1", 43 * 24, 43 * 24 * 32},
           {"--grouping host-list --groups 2", 80 * 24, 80 * 24 * 32},
       }) {
    for (const std::string epilogue : {"", " --bias --beta 2 --activation silu --d-layout col"}) {
      const auto [status, output] = gemm("--m 40 --n 24 --k 32 --json " + (flags + epilogue));
      ASSERT_EQ(status, 0) << flags << epilogue << '\n' << output;
      const auto report = nlohmann::json::parse(output);
      EXPECT_EQ(report["checked_elements"], elements) << flags;
      EXPECT_NEAR(report["tflops"].get<double>() * report["time_us"].get<double>(), 2e-6 * products, 1e-9) << flags;
    }
  }
}

TEST(GemmCommand, RunsFp8AndFp4) {
  for (const auto& [flags, problem] : {
           std::pair{"--dtype nvfp4 --batch 2", "nvfp4 to bf16"},
           {"--dtype mxfp4 --a-dtype fp16 --b-layout row --b-offset 1 --groups 3", "fp16 by mxfp4 to fp16"},
           {"--dtype int4 --batch 2", "bf16 by int4 to bf16"},
           {"--dtype int4 --a-dtype fp8_row --groups 3", "fp8_row by int4 to bf16"},
           {"--dtype mxfp8 --batch 2", "mxfp8 to bf16"},
           {"--dtype mxfp8 --a-dtype fp16 --b-offset 1 --groups 3", "fp16 by mxfp8 to fp16"},
           {"--dtype fp8_128x128 --out-dtype fp32 --bias", "fp8_1x128 by fp8_128x128 to fp32"},
           {"--dtype fp8_1x128 --a-dtype bf16 --grouping k --sizes 3,0,140", "bf16 by fp8_1x128 to bf16"},
           {"--dtype bf16 --a-dtype fp8_row --grouping k --sizes 3,0,140", "fp8_row by bf16 to bf16"},
           {"--dtype fp8_tensor --grouping list --sizes 3,0,40", "fp8_tensor to bf16"},
       }) {
    const auto [status, output] = gemm(std::string("--m 40 --n 136 --k 160 ") + flags);
    EXPECT_EQ(status, 0) << flags << '\n' << output;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, problem, output);
  }
}

TEST(GemmCommand, VerificationFindsAWrongScale) {
  const Operands operands({.m = 8, .n = 8, .k = 64, .dtype = kind_of(PLUMB_NVFP4)});
  Matmul spoilt = operands.product();
  spoilt.b_scaling.scales.col_stride = 0;
  spoilt.run();
  EXPECT_GT(verify(operands.reference()).wrong, 0);
}

TEST(SelftestCommand, SaysThatItChecksOnlyTheCpu) {
  const auto [status, output] = run("selftest --device cpu");
  EXPECT_EQ(status, 0) << output;
  for (const char* part : {"only the CPU back end is checked", "ok      nvfp4, ragged", "0 failed, 8 skipped"}) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, part, output);
  }
}

// The CPU only meets itself here, but a call that is refused, or that leaves NaN or only zeros, still fails.
TEST(SelftestCommand, ChecksThatNeedAGpuMakeValidCalls) {
  int count = 0;
  for (const Check& check : checks_against_cpu()) {
    if (!check.needs_gpu) continue;
    EXPECT_EQ(check.run(PLUMB_HOST).fault, "") << check.name;
    ++count;
  }
  EXPECT_EQ(count, 8);
}

TEST(SelftestCommand, ReportsFaultsAndGoesOn) {
  std::string text;
  const Results results = run_checks({{"wrong", [](int) { return Finding{"kernel", "7 are wrong"}; }},
                                      {"throws", [](int) -> Finding { throw std::runtime_error("no image"); }},
                                      {"right", [](int) { return Finding{"kernel"}; }}},
                                     PLUMB_HOST, [&](const Result& result) { text += text_line(result); });
  EXPECT_FALSE(none_failed(results));
  for (const char* part : {"FAILED  wrong", "7 are wrong", "no image", "1 passed, 2 failed"}) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text + text_totals(results));
  }
}

TEST(SelftestCommand, AdvisesTheSm100KernelsOnlyIfTheyAreRightAndFaster) {
  const auto taking = [](double first, double second, const char* fault = "") {
    return Results{
        {{"kernel", fault}, "untimed"}, {{"kernel", "", first}, "first"}, {{"kernel", "", second}, "second"}};
  };
  const Sm100Trial faster = judge(taking(10, 40), taking(80, 20));
  EXPECT_TRUE(faster.enable);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "2.00 times as fast as the portable ones. Set PLUMB_ENABLE_SM100=1",
                      faster.advice);
  for (const Results& tried : {taking(100, 20), taking(0, 0), taking(10, 10, "7 are wrong")}) {
    const Sm100Trial trial = judge(tried, taking(80, 20));
    EXPECT_FALSE(trial.enable);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "Leave PLUMB_ENABLE_SM100 unset", trial.advice);
  }
}

TEST(SelftestCommand, PassesResultsBetweenProcesses) {
  const Result sent{{"kernel", "a \"quoted\"\nfault", 12.5}, "name"};
  EXPECT_EQ(text_line(from_json_line(json_line(sent)).value()), text_line(sent));
  EXPECT_FALSE(from_json_line("a driver's own message"));
}

TEST(GemmCommand, SaysWhenItSamples) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "a sample of", gemm("--m 600 --n 600 --k 600 --device cpu").output);
}

TEST(GemmCommand, TakesZeroExtents) {
  for (const char* flags : {"--m 0 --n 4 --k 4", "--m 4 --n 4 --k 0 --bias", "--m 4 --n 4 --k 4 --batch 0"}) {
    const auto [status, output] = gemm(flags);
    EXPECT_EQ(status, 0) << output;
  }
}

TEST(GemmCommand, NamesBadInput) {
  for (const auto& [flags, message] : {
           std::pair{"--m 4 --n 4", "--k is required"},
           {"--m -1 --n 4 --k 4", "--m"},
           {"--m 4 --n 4 --k 4 --dtype int8", "--dtype: int8 not in {bf16,fp16,fp32,fp8_tensor,"},
           {"--m 4 --n 4 --k 24 --dtype nvfp4", "a has K = 24; for nvfp4 it must be a multiple of 16"},
           {"--m 4 --n 4 --k 32 --dtype nvfp4 --a-dtype fp8_row", "nvfp4 takes BF16, FP16, nvfp4 or mxfp4"},
           {"--m 4 --n 4 --k 48 --dtype mxfp8", "a has K = 48; for mxfp8 it must be a multiple of 32"},
           {"--m 4 --n 4 --k 32 --dtype mxfp8 --a-dtype fp8_row", "mxfp8 takes BF16, FP16 or mxfp8"},
           {"--m 4 --n 4 --k 32 --dtype mxfp8 --grouping k --groups 2", "cannot be multiplied with PLUMB_SPLIT_K"},
           {"--m 4 --n 4 --k 32 --dtype mxfp4 --grouping k --groups 2", "cannot be multiplied with PLUMB_SPLIT_K"},
           {"--m 4 --n 4 --k 8 --lda 7", "--lda is 7; it must be at least 8, the length of a's rows"},
           {"--m 4 --n 4 --k 4 --out-dtype fp16", "d has type FP16"},
           {"--m 4 --n 4 --k 4 --device 99", "--device is '99'"},
           {"--m 4 --n 4 --k 4 --alpha nan", "must be finite"},
           {"--m 4 --n 4 --k 4 --grouping k", "--grouping needs --groups or --sizes"},
           {"--m 4 --n 4 --k 4 --sizes 2,3", "--sizes reaches 5; their sum must be at most --m, 4"},
           {"--m 4 --n 4 --k 4 --sizes 2,5 --grouping masked", "--sizes reaches 5; each must be at most --m, 4"},
           {"--m 4 --n 4 --k 4 --sizes 2,-1", "--sizes"},
           {"--m 4 --n 4 --k 4 --sizes 2,1 --groups 3", "--groups is 3, but --sizes lists 2"},
           {"--m 4 --n 4 --k 4 --groups 2 --batch 2", "groups have no batch"},
           {"--m 99999999999 --n 99999999999 --k 1", "must fit in this machine's"},
           {"--m 0 --n 0 --k 0 --batch 99999999999999 --dtype fp8_tensor", "must fit in this machine's"},
       }) {
    const auto [status, output] = gemm(flags);
    EXPECT_EQ(status, 2) << flags;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, output);
  }
}

TEST(GemmCommand, LaysOperandsOutAsAsked) {
  const Operands operands({.m = 3, .n = 4, .k = 5, .batch = 2, .a = {true, 7, 1}});
  const plumb_matrix& a = operands.product().a;
  EXPECT_EQ(std::tuple(a.batch_stride, a.row_stride, a.col_stride), std::tuple(35, 1, 7));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(a.data) % 16, 2);
}

TEST(GemmCommand, VerificationFindsAWrongEdgeEvenInASample) {
  for (const int side : {20, 600}) {
    const Operands operands({.m = side, .n = side, .k = side});
    Matmul all_but_a_row = operands.product();
    all_but_a_row.a.rows = all_but_a_row.d.rows = side - 1;
    all_but_a_row.run();
    EXPECT_GT(verify(operands.product()).wrong, 0);

    Matmul short_sum = operands.product();
    short_sum.a.cols = short_sum.b.rows = side - 1;
    short_sum.run();
    EXPECT_GT(verify(operands.product()).wrong, 0);

    operands.product().run();
    EXPECT_EQ(verify(operands.product()).wrong, 0);
  }
}

}  // namespace
}  // namespace plumb::cli
