// Vectors, a few rows, and batches of tiny matrices: the shapes that a GPU reads straight from global memory.
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

class SmallProducts : public RigTest {
 protected:
  /// Half of them can be read four values at a time.
  std::int64_t extent(std::int64_t most) {
    return dice_.one_in(2) ? dice_.between(1, most) : 4 * dice_.between(1, most / 4);
  }

  template <class Draw>
  void expect_all_right(Draw draw) {
    for (int i = 0; i < 36; ++i) {
      Case problem = random_features(dice_, dice_.pick({Oddness::aligned, Oddness::odd, Oddness::wild}), draw());
      problem.input = std::array{PLUMB_BF16, PLUMB_F16, PLUMB_F32}[i % 3];
      expect_right(problem);
    }
  }

  Dice dice_{1};
};

TEST_F(SmallProducts, OfAVector) {
  expect_all_right([&] {
    const Case shape{.m = 1, .n = extent(300), .k = extent(700), .batch = dice_.pick({1, 1, 3})};
    return dice_.one_in(2) ? shape : Case{.m = shape.n, .n = 1, .k = shape.k, .batch = shape.batch};
  });
}

TEST_F(SmallProducts, OfAFewRowsOrColumns) {
  expect_all_right([&] {
    const std::int64_t few = extent(8), many = extent(200), k = extent(400);
    return dice_.one_in(2) ? Case{.m = few, .n = many, .k = k} : Case{.m = many, .n = few, .k = k};
  });
}

TEST_F(SmallProducts, OfALongK) {
  expect_all_right([&] { return Case{.m = dice_.pick({1, 1, 3, 4}), .n = extent(8), .k = extent(30'000)}; });
}

TEST_F(SmallProducts, OfManyTinyMatrices) {
  expect_all_right([&] { return Case{.m = extent(12), .n = extent(12), .k = extent(32), .batch = extent(120)}; });
}

/// Without a workspace or a choice of order along K, only the portable kernel can read them.
TEST_F(SmallProducts, OfLinesThatAreWholeWords) {
  for (int turn = 0; turn < 12; ++turn) {
    const auto even = [&](std::int64_t most) { return 4 * dice_.between(1, most / 4) + 2; };
    const auto storage = [&](bool by_rows) {
      return Storage{.order = by_rows ? Order::row : Order::col, .place = dice_.pick({Place::inside, Place::last})};
    };
    expect_right(Case{.m = even(300),
                      .n = even(300),
                      .k = even(200),
                      .batch = dice_.pick({1, 3}),
                      .a = storage(turn % 2 == 0),
                      .b = storage(turn / 2 % 2 == 0),
                      .workspace = Workspace::none,
                      .batch_invariant = true});
  }
}

}  // namespace
}  // namespace plumb::rig
