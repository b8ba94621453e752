// Shapes that reach each kernel and schedule, and the dense inputs on which other libraries have failed.
#include "gpu/cuda.hpp"
#include "gpu/plans.hpp"
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

using Shapes = RigTest;
using Workspaces = RigTest;
using FieldCases = RigTest;
using Sanitize = RigTest;

/// The plain product in the forward layout, then with random features, aligned and odd.
void expect_right_in_many_forms(const Case& shape, int forms) {
  expect_right(shape);
  Dice dice(shape.m * 31 + shape.n * 7 + shape.k);
  for (int i = 0; i < forms; ++i) {
    Case problem = random_features(dice, i % 2 == 0 ? Oddness::aligned : Oddness::odd, shape);
    if (problem.sm_limit < 16) problem.sm_limit = 0;
    expect_right(problem);
  }
}

TEST_F(Shapes, ManyTilesInEveryLayout) {
  for (int layout = 0; layout < kLayouts; ++layout) {
    const plumb_dtype type = layout % 3 == 0 ? PLUMB_F16 : PLUMB_BF16;
    expect_right(with_layout({.m = 3208, .n = 3400, .k = 328, .input = type}, layout));
  }
}

TEST_F(Shapes, ManyTilesAndShortK) {
  for (const int k : {8, 64, 72, 136}) expect_right_in_many_forms({.m = 3200, .n = 3584, .k = k}, 4);
}

TEST_F(Shapes, ManyTilesAndLongK) {
  expect_right({.m = 3200, .n = 3328, .k = 2048, .wide_d = true});
  expect_right(with_every_input({.m = 3201, .n = 3329, .k = 2049}));
}

// Just over a whole number of waves of 132 tiles, and odd counts of tiles, which leave a cluster half empty.
TEST_F(Shapes, PartialLastWave) {
  expect_right_in_many_forms({.m = 1536, .n = 2824, .k = 1024}, 4);
  expect_right_in_many_forms({.m = 2432, .n = 1792, .k = 2048}, 2);
  expect_right_in_many_forms({.m = 17024, .n = 256, .k = 1088}, 2);
  expect_right({.m = 4096, .n = 4097, .k = 1024});
}

TEST_F(Shapes, EveryTileSize) {
  for (const int m : {8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024}) {
    for (const int n : {1024, 4096, 7168}) {
      expect_right({.m = m, .n = n, .k = 320});
      expect_right(with_every_input({.m = n, .n = m, .k = 200, .input = PLUMB_F16}));
    }
  }
}

// On a few multiprocessors, cheap problems take the widest tiles, in many waves.
TEST_F(Shapes, WideTilesOnFewMultiprocessors) {
  Dice dice(5);
  for (int i = 0; i < 600; ++i) {
    const Case shape{.m = dice.between(40, 1500), .n = dice.between(130, 1500), .k = dice.between(40, 1200)};
    Case problem = random_features(dice, i % 2 == 0 ? Oddness::aligned : Oddness::odd, shape);
    problem.sm_limit = dice.pick({2, 4, 6, 9, 14, 24});
    if (i % 4 == 1) problem.workspace = Workspace::none;  // An odd operand must then be read in place.
    expect_right(problem);
  }
}

TEST_F(Shapes, OneOddInputOfManyTiles) {
  for (int layout = 0; layout < 4; ++layout) {
    for (Storage Case::* input : {&Case::a, &Case::b}) {
      Case problem = with_layout({.m = 3080, .n = 3336, .k = 392}, layout);
      (problem.*input).pad = 1 + 2 * layout;
      problem.workspace = layout % 3 == 0 ? Workspace::exact : Workspace::none;
      expect_right(placed(problem, Place::last));
    }
  }
}

TEST_F(Shapes, Skinny) {
  for (const int few : {1, 2, 7, 16, 17, 40, 64, 128}) {
    expect_right_in_many_forms({.m = few, .n = 2048, .k = 4096}, 4);
    expect_right_in_many_forms({.m = 1032, .n = few, .k = 4104}, 4);
  }
  expect_right({.m = 16, .n = 28672, .k = 1024});
  expect_right({.m = 16, .n = 4096, .k = 14336});
}

TEST_F(Shapes, SkinnyAndOdd) {
  expect_right({.m = 16, .n = 4096, .k = 14337});
  for (int layout = 0; layout < kLayouts; ++layout) {
    for (int extra = 1; extra < 8; ++extra) {
      const Case problem = with_layout({.m = 3 * extra, .n = 2048 + extra, .k = 1024 + extra}, layout);
      expect_right(placed(problem, extra % 2 == 0 ? Place::first : Place::last));
    }
  }
}

TEST_F(Shapes, FewTilesAndVeryLongK) {
  expect_right_in_many_forms({.m = 256, .n = 256, .k = 65536}, 2);
  expect_right_in_many_forms({.m = 64, .n = 72, .k = 20008, .batch = 3}, 6);
  expect_right_in_many_forms({.m = 1, .n = 1, .k = 50001}, 4);
}

TEST_F(Shapes, VocabularyProjectionAndItsGradients) {
  expect_right(placed({.m = 264, .n = 50257, .k = 256}, Place::last));
  expect_right(placed(with_layout({.m = 1096, .n = 128, .k = 50257}, 0), Place::last));
  expect_right(placed(with_layout({.m = 50257, .n = 256, .k = 264}, 1), Place::last));
}

TEST_F(Shapes, MoreBatchesThanAGridDimension) {
  for (const plumb_dtype type : {PLUMB_BF16, PLUMB_F32}) {
    expect_right(with_every_input({.m = 8, .n = 16, .k = 24, .batch = 70000, .input = type}));
    expect_right({.m = 3, .n = 5, .k = 7, .batch = 70000, .input = type});
  }
  expect_right_in_many_forms({.m = 128, .n = 136, .k = 64, .batch = 400}, 4);
}

class Huge : public RigTest {
 protected:
  void SetUp() override {
    RigTest::SetUp();
    if (IsSkipped()) return;
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    if (free < std::size_t{20} << 30) GTEST_SKIP() << "needs 20 GiB of free GPU memory";
  }
};

TEST_F(Huge, InputsPast2To31Elements) {
  expect_right({.m = 2'100'000, .n = 8, .k = 1024});
  expect_right(with_layout({.m = 3, .n = 2'100'001, .k = 1025}, 0));
}

TEST_F(Huge, OutputsPast2To31Elements) {
  expect_right({.m = 46400, .n = 46400, .k = 8});
  expect_right({.m = 46401, .n = 46403, .k = 8, .addend = Addend::in_place, .beta = 1});
}

TEST_F(Huge, StridesPast2To31Elements) {
  constexpr std::int64_t kFar = std::int64_t{1} << 31;
  expect_right({.m = 136, .n = 136, .k = 72, .batch = 2, .a = {.batch_pad = kFar}, .d = {.batch_pad = kFar + 1}});
  expect_right({.m = 2, .n = 136, .k = 72, .input = PLUMB_F32, .a = {.pad = kFar}});
}

TEST_F(Workspaces, AnyAddress) {
  for (Case problem : one_case_per_plan()) {
    for (const int offset : {1, 16, 32, 64, 128}) {
      problem.workspace_offset = offset;
      expect_right(problem);
    }
    expect_right(placed(problem, Place::first));
    expect_right(placed(problem, Place::last));
  }
}

TEST_F(Workspaces, LessThanQueried) {
  for (Case problem : one_case_per_plan()) {
    for (const Workspace amount : {Workspace::exact, Workspace::one_short, Workspace::half, Workspace::none}) {
      problem.workspace = amount;
      const Trial trial(placed(problem, Place::last));
      expect_right(trial);
      plumb_plan_info plan{.size = sizeof plan};
      ASSERT_EQ(plumb_matmul_explain(&trial.args, trial.workspace_bytes, &plan), PLUMB_OK);
      EXPECT_LE(plan.workspace_bytes, trial.workspace_bytes) << trial.description();
    }
  }
}

TEST_F(FieldCases, OddPackedHalves) {
  expect_right(placed(with_layout({.m = 2, .n = 4, .k = 3, .input = PLUMB_F16}, 7), Place::last));
  expect_right(placed(with_layout({.m = 1, .n = 705, .k = 705, .input = PLUMB_F16}, 7), Place::last));
}

TEST_F(FieldCases, BatchedMatrixVector) { expect_right({.m = 16, .n = 1, .k = 17, .batch = 64, .input = PLUMB_F32}); }

TEST_F(FieldCases, BiasSlicedFromALargerBuffer) {
  for (const bool wide : {false, true}) {
    expect_right({.m = 128,
                  .n = 128,
                  .k = 128,
                  .input = PLUMB_F16,
                  .wide_bias = wide,
                  .bias_storage = {.offset = 1},
                  .bias = Bias::row});
  }
}

TEST_F(FieldCases, FewColumnMajorRowsAndLongK) {
  for (int m = 1; m <= 20; ++m) expect_right(with_layout({.m = m, .n = 100, .k = 100000}, 1));
}

TEST_F(FieldCases, SquaresBesideAMultipleOf8) {
  for (const int side : {2040, 2055, 2056, 2057, 2072}) expect_right({.m = side, .n = side, .k = side});
}

TEST_F(FieldCases, TinyM) {
  for (int m = 1; m <= 15; ++m) expect_right(placed({.m = m, .n = 2112, .k = 7168}, Place::last));
}

// Small enough for compute-sanitizer, which also slows the reference.
TEST_F(Sanitize, EachPlan) {
  for (Case problem : one_case_per_plan()) {
    if (problem.m > 2048) problem = {.m = 512, .n = 768, .k = 128, .sm_limit = 4};
    expect_right(placed(with_every_input(problem), Place::last));
  }
}

TEST_F(Sanitize, Random) {
  Dice dice(4);
  for (const Oddness oddness : {Oddness::aligned, Oddness::odd, Oddness::wild}) {
    for (int i = 0; i < 20; ++i) expect_right(random_case(dice, oddness, 3e7));
  }
}

}  // namespace
}  // namespace plumb::rig
