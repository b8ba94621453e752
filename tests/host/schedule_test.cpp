#include <gtest/gtest.h>

#include <array>
#include <map>
#include <random>
#include <set>
#include <tuple>
#include <utility>

#include "plumb/gemm/dense_schedule.hpp"

namespace plumb {
namespace {

TEST(Divisor, AgreesWithDivision) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const int divisor = 1 + static_cast<int>((random() >> 1) % INT32_MAX >> random() % 31);
    const detail::Divisor fast(divisor);
    const int any = static_cast<int>(random() >> 1);
    for (const int value : {0, divisor - 1, divisor, any, any / divisor * divisor, INT32_MAX}) {
      ASSERT_EQ(fast.divide(value).quotient, value / divisor) << value << " / " << divisor;
      ASSERT_EQ(fast.divide(value).remainder, value % divisor) << value << " % " << divisor;
    }
  }
}

Tiling random_tiling(std::mt19937& random) {
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  Tiling tiling{.batch = between(1, 3),
                .m = between(1, 1500),
                .n = between(1, 1500),
                .steps = between(1, 12),
                .tile_m = 64 * between(1, 2),
                .tile_n = 16 * between(3, 16),
                .band = between(1, 9),
                .across = between(0, 1) == 1};
  tiling.cluster = std::array<ClusterShape, 3>{{{1, 1}, {2, 1}, {1, 2}}}[between(0, 2)];
  tiling.splits = between(1, tiling.steps);
  if (tiling.splits > 1) tiling.split_units = between(1, tiling.units());
  return tiling;
}

TEST(DenseSchedule, CoversEveryElementAndStepOnce) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 300; ++trial) {
    Tiling tiling = random_tiling(random);
    if (trial % 4 == 0) {
      tiling.cluster = {.k = std::exchange(tiling.splits, 1)};
      tiling.split_units = 0;
    }
    const DenseSchedule schedule(tiling);
    std::map<std::tuple<int, int, int>, int> steps_done;
    std::set<int> slots;
    std::int64_t volume = 0;
    for (int index = 0; index < schedule.items(); ++index) {
      for (int rank = 0; rank < tiling.cluster.size(); ++rank) {
        const WorkItem work = schedule.at(index, rank);
        const OutputTile& tile = work.output;
        ASSERT_GT(work.steps, 0);
        ASSERT_EQ(tile.partial < 0 && tiling.cluster.k == 1, work.steps == tiling.steps);
        ASSERT_LT(tile.partial, tiling.split_units * tiling.cluster.size() * tiling.splits);
        ASSERT_TRUE(tile.partial < 0 || slots.insert(tile.partial).second);
        if (tile.rows <= 0 || tile.cols <= 0) continue;
        ASSERT_TRUE(tile.row % tiling.tile_m == 0 && tile.col % tiling.tile_n == 0 && tile.batch < tiling.batch);
        ASSERT_TRUE(tile.row + tile.rows <= tiling.m && tile.col + tile.cols <= tiling.n);
        int& done = steps_done[{tile.batch, tile.row, tile.col}];
        ASSERT_EQ(work.first_step, done);
        done += work.steps;
        ASSERT_LE(done, tiling.steps);
        volume += std::int64_t{tile.rows} * tile.cols * work.steps;
      }
    }
    ASSERT_EQ(volume, std::int64_t{tiling.batch} * tiling.m * tiling.n * tiling.steps) << "trial " << trial;
  }
}

TEST(DenseSchedule, BlocksThatShareLoadsWantTheSameOnes) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 100; ++trial) {
    const Tiling tiling = random_tiling(random);
    const DenseSchedule schedule(tiling);
    for (int index = 0; index < schedule.items(); ++index) {
      const WorkItem first = schedule.at(index, 0);
      for (int rank = 1; rank < tiling.cluster.size(); ++rank) {
        const WorkItem work = schedule.at(index, rank);
        ASSERT_EQ(std::tie(work.first_step, work.steps, work.a.batch),
                  std::tie(first.first_step, first.steps, first.a.batch));
        ASSERT_EQ(work.a.first.value(), first.a.first.value() + tiling.cluster.row_of(rank) * tiling.tile_m);
        ASSERT_EQ(work.b.first.value(), first.b.first.value() + tiling.cluster.col_of(rank) * tiling.tile_n);
      }
    }
  }
}

}  // namespace
}  // namespace plumb
