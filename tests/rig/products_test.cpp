// Products small enough for any back end: both the host tests and the GPU tests include these.
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

using Products = RigTest;
using Alignment = RigTest;

constexpr std::array kTypes{PLUMB_BF16, PLUMB_F16, PLUMB_F32};

void expect_random_cases_right(Oddness oddness, int count, std::uint64_t seed) {
  Dice dice(seed);
  for (int i = 0; i < count; ++i) expect_right(random_case(dice, oddness, backend::affordable_work()));
}

TEST_F(Products, OneTile) { expect_right({.m = 128, .n = 256, .k = 64}); }

TEST_F(Products, EveryLayoutAndType) {
  for (const plumb_dtype type : kTypes) {
    for (int layout = 0; layout < kLayouts; ++layout) {
      for (const bool wide : {false, true}) {
        const Case problem{.m = 200, .n = 136, .k = 152, .input = type, .wide_d = wide, .tf32 = wide};
        expect_right(with_layout(problem, layout));
      }
    }
  }
}

// The tolerance for FP32 is far below TF32's error.
TEST_F(Products, RealValues) {
  for (const plumb_dtype type : kTypes) {
    for (const bool tf32 : {false, true}) {
      for (const int k : {8, 67, 520}) {
        expect_right({.m = 72, .n = 136, .k = k, .input = type, .wide_d = true, .values = Fill::reals, .tf32 = tf32});
      }
    }
  }
}

TEST_F(Products, ActivationsAndBiases) {
  for (const plumb_activation activation : {PLUMB_NO_ACTIVATION, PLUMB_RELU, PLUMB_GELU, PLUMB_GELU_TANH, PLUMB_SILU}) {
    for (const Bias bias : {Bias::none, Bias::row, Bias::col}) {
      for (const bool wide : {false, true}) {
        Case problem{.m = 136, .n = 72, .k = 40, .wide_d = wide, .wide_bias = !wide, .bias = bias};
        problem.activation = activation;
        // Large sums show an exponential that overflows, and small ones the curve.
        for (const float alpha : {8.0F, 0.0625F}) {
          problem.alpha = alpha;
          expect_right(with_layout(problem, 2));
          expect_right(with_layout(problem, 6));
        }
      }
    }
  }
}

TEST_F(Products, AddendsAndScalars) {
  for (const plumb_dtype scalar : {PLUMB_NO_DTYPE, PLUMB_BF16, PLUMB_F16, PLUMB_F32, PLUMB_F64}) {
    for (const Addend addend : {Addend::separate, Addend::in_place}) {
      for (const float beta : {0.0F, -2.0F}) {  // With 0, C holds NaN.
        for (const int n : {72, 77}) {
          expect_right({.m = 136,
                        .n = n,
                        .k = 72,
                        .wide_c = n == 72,
                        .addend = addend,
                        .alpha = 0.5F,
                        .beta = beta,
                        .alpha_type = scalar,
                        .beta_type = scalar});
        }
      }
    }
  }
}

TEST_F(Products, ZeroExtents) {
  for (const plumb_dtype type : kTypes) {
    for (int zeros = 1; zeros < 16; ++zeros) {
      const auto extent = [&](int bit, int full) { return (zeros & bit) != 0 ? 0 : full; };
      const Case problem{.m = extent(1, 136), .n = extent(2, 264), .k = extent(4, 24), .batch = extent(8, 2)};
      for (Case variant : {problem, with_every_input(problem), with_layout(problem, 5)}) {
        variant.input = type;
        expect_right(variant);
      }
    }
  }
}

TEST_F(Products, Batches) {
  for (const int m : {1, 72, 131}) {
    for (int form = 0; form < 8; ++form) {
      Case problem = with_every_input({.m = m, .n = 88, .k = 72, .batch = 5});
      problem.a.shared = problem.c.shared = (form & 1) != 0;
      problem.b.shared = problem.bias_storage.shared = (form & 2) != 0;
      problem.a.interleaved = problem.b.interleaved = problem.d.interleaved = (form & 4) != 0;
      expect_right(problem);
    }
  }
}

TEST_F(Products, RandomAligned) { expect_random_cases_right(Oddness::aligned, 400, 1); }
TEST_F(Products, RandomOdd) { expect_random_cases_right(Oddness::odd, 500, 2); }
TEST_F(Products, RandomStrides) { expect_random_cases_right(Oddness::wild, 300, 3); }

constexpr std::array kOperands{&Case::a, &Case::b, &Case::c, &Case::d, &Case::bias_storage};

TEST_F(Alignment, EachOperandAtEachOffset) {
  for (Storage Case::* operand : kOperands) {
    for (int offset = 1; offset < 8; ++offset) {
      for (const int layout : {2, 5}) {
        Case problem = with_layout(with_every_input({.m = 136, .n = 72, .k = 136, .wide_d = offset == 3}), layout);
        (problem.*operand).offset = offset;
        expect_right(problem);
      }
    }
  }
}

TEST_F(Alignment, EachOperandWithEachPitchAtEachEdge) {
  for (Storage Case::* operand : kOperands) {
    for (int pad = 1; pad < 8; ++pad) {
      for (const Place place : {Place::first, Place::last}) {
        Case problem = with_layout(with_every_input({.m = 136, .n = 72, .k = 72, .batch = 1 + pad % 2}), pad);
        (problem.*operand).pad = pad;
        expect_right(placed(problem, place));
      }
    }
  }
}

// TMA stores whole chunks of 16 bytes, which here would reach the canaries between the rows.
TEST_F(Alignment, OddExtentsInAlignedRows) {
  for (int extra = 1; extra < 8; ++extra) {
    for (int layout = 0; layout < kLayouts; ++layout) {
      Case problem{.m = 128 + extra, .n = 56 + extra, .k = 64 + extra, .wide_d = layout % 3 == 0};
      problem.a.align = problem.b.align = problem.d.align = 8;
      expect_right(with_layout(problem, layout));
    }
  }
}

TEST_F(Alignment, EachOperandWithEachKindOfStride) {
  for (Storage Case::* operand : kOperands) {
    for (const int step : {1, 2, -1, 0}) {
      for (const int sign : {1, -1, 0}) {
        if (operand == &Case::d && (step == 0 || sign == 0)) continue;
        Case problem = with_every_input({.m = 72, .n = 80, .k = 72, .batch = 2});
        (problem.*operand).step = step;
        (problem.*operand).line_sign = (problem.*operand).batch_sign = sign;
        expect_right(placed(problem, sign < 0 ? Place::first : Place::last));
      }
    }
  }
}

}  // namespace
}  // namespace plumb::rig
