// The library's kernels give right results in the simulator, and no report.
#include <cstdlib>
#include <fstream>
#include <set>

#include "plumb/sim.hpp"
#include "rig/conversion_trial.hpp"
#include "rig/grouped_trial.hpp"
#include "rig/scaled_trial.hpp"
#include "sim/layer.hpp"
#include "sim/products.hpp"

namespace plumb::rig {
namespace {

/// PLUMB_SIM_SEED draws the cases. Each case then has a schedule of its own.
class Simulated : public RigTest {
 protected:
  ~Simulated() override { sim::settings().seed = first_seed_; }

  std::string next_schedule() {
    sim::settings().seed = cases_++ % 4 < 2 ? cases_ % 2 : first_seed_ + cases_;
    return "schedule " + std::to_string(sim::settings().seed);
  }

  void expect_all_right(const std::vector<Product>& products) {
    EXPECT_FALSE(products.empty());
    for (const Product& product : products) {
      SCOPED_TRACE(next_schedule());
      expect_right(*product.lay_out());
    }
  }

  static bool has_light_kernel() { return GroupedTrial(grouped(PLUMB_SPLIT_K, {8}, 8, 8)).is_light(); }

  static int cases_for_each_kernel() {
    const char* count = std::getenv("PLUMB_SIM_CASES");
    return count != nullptr ? std::stoi(count) : 2;
  }

  const std::uint64_t first_seed_ = sim::settings().seed;
  Dice dice_{first_seed_};
  std::uint64_t cases_ = 0;
};

TEST_F(Simulated, PlainProducts) { expect_all_right(plain_products(dice_, cases_for_each_kernel())); }
TEST_F(Simulated, ScaledProducts) { expect_all_right(scaled_products(dice_, cases_for_each_kernel())); }
TEST_F(Simulated, GroupedProducts) { expect_all_right(grouped_products(dice_, cases_for_each_kernel())); }

TEST_F(Simulated, GroupedProductsWithBadOffsets) {
  expect_right(with_decreasing_offsets(true));
  const GroupedTrial refused(with_decreasing_offsets(false));
  refused.prepare();
  refused.launch();
  EXPECT_TRUE(refused.output_is_nan());
}

TEST_F(Simulated, GroupedProductWithAnEmptySum) { expect_right(with_an_empty_sum_after_a_narrow_tile()); }

TEST_F(Simulated, WideTilesSplitTheirKInPairs) {
  bool paired = false;
  for (const Pair& pair : {main_fp4_pairs()[0], main_fp4_pairs()[3], main_int4_pairs()[1], main_fp8_pairs()[0]}) {
    for (const std::int64_t rows : {120, 250}) {
      SCOPED_TRACE(next_schedule());
      ScaledCase problem = scaled(pair, rows, 120, 64 * dice_.between(90, 99));
      problem.base.sm_limit = 2;
      const std::string kernel = kernel_of(ScaledTrial(problem));
      paired |= kernel.find("128x256") != std::string::npos && kernel.find("in clusters") != std::string::npos;
      expect_right(problem);
    }
  }
  EXPECT_EQ(paired, has_light_kernel());
}

TEST_F(Simulated, ManyTilesWithAShortK) {
  for (const std::int64_t n : {24, 56}) {
    SCOPED_TRACE(next_schedule());
    expect_right(with_aligned_lines({.m = 60, .n = n, .k = 72, .batch = 40}));
  }
}

TEST_F(Simulated, SmallGroupsInOneLaunch) {
  std::set<std::string> kernels;
  for (int draw = 0; draw < 1500; ++draw) {
    const plumb_grouping grouping = dice_.pick({PLUMB_SPLIT_M, PLUMB_SPLIT_K});
    const auto extent = [&](int most) { return dice_.between(1, dice_.pick({20, most})); };
    GroupedCase problem =
        grouped(grouping, random_sizes(dice_, dice_.between(1, 4), extent(200)), extent(270), extent(300));
    problem.tail = dice_.pick({0, 0, 1, 70});
    problem.index_bytes = dice_.pick({4, 8});
    if (dice_.one_in(2)) problem.base = random_features(dice_, Oddness::odd, problem.base);
    problem.base.input = dice_.pick({PLUMB_BF16, PLUMB_F16, PLUMB_F32, PLUMB_F32});
    problem.base.tf32 = dice_.one_in(2);
    problem.base.workspace = Workspace::exact;
    const std::string kernel = kernel_of(GroupedTrial(problem));
    if (!kernel.starts_with("light") || (!kernels.insert(kernel + name_of(grouping)).second && draw > 150)) continue;
    SCOPED_TRACE(next_schedule());
    expect_right(problem);
  }
  EXPECT_EQ(kernels.empty(), !has_light_kernel());
}

TEST_F(Simulated, SmallGroupsWithBadOffsets) {
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_SPLIT_K}) {
    for (const int k : {8, 1000}) {  // The second is split.
      SCOPED_TRACE(next_schedule());
      const std::int64_t size = grouping == PLUMB_SPLIT_K ? k : 8;
      GroupedCase problem = grouped(grouping, {size, 0}, 21, grouping == PLUMB_SPLIT_K ? 19 : k + 1);
      problem.bad_indices = {size, -1};
      problem.tail = 3;
      EXPECT_EQ(GroupedTrial(problem).is_light(), has_light_kernel());
      expect_right(problem);
      problem.has_status = false;
      const GroupedTrial refused(problem);
      refused.prepare();
      refused.launch();
      EXPECT_TRUE(refused.output_is_nan());
    }
  }
}

// The groups include an empty one, and one with fewer steps than parts. The light kernel writes no columns.
TEST_F(Simulated, GroupsWithFewTilesSplitTheirK) {
  const auto expect_split_and_right = [&](GroupedCase problem) {
    for (const Order order : {Order::row, Order::col}) {
      SCOPED_TRACE(next_schedule());
      problem.base.d.order = order;
      const std::string kernel = kernel_of(GroupedTrial(problem));
      EXPECT_EQ(kernel.find("split-k") != std::string::npos, has_light_kernel()) << kernel;
      expect_right(problem);
    }
  };
  for (const plumb_dtype type : {PLUMB_BF16, PLUMB_F32}) {
    GroupedCase by_rows = grouped(PLUMB_SPLIT_M, {21}, 37, 6000);
    by_rows.tail = 3;
    by_rows.base.input = type;
    expect_split_and_right(by_rows);

    for (const Sizes& sizes : {Sizes{9000, 0}, Sizes{8, 9000}}) {
      GroupedCase along_k = grouped(PLUMB_SPLIT_K, sizes, 18, 21);
      along_k.base = with_every_input(along_k.base);
      along_k.base.input = type;
      expect_split_and_right(along_k);
      along_k.base.tf32 = true;
      if (type == PLUMB_F32) expect_split_and_right(along_k);
    }
  }
}

// Warps that had no rows of one tile must keep in step with the others through the next.
TEST_F(Simulated, NarrowFp8TilesAfterPartlyFilledOnes) {
  for (const std::int64_t n : {2, 7, 20}) {
    for (const std::int64_t m : {84, 148}) {
      SCOPED_TRACE(next_schedule());
      ScaledCase problem = scaled(main_fp8_pairs()[0], m, n, 512);
      problem.base.batch = 3;
      problem.base.sm_limit = 1;
      expect_right(problem);
    }
  }
}

TEST_F(Simulated, SmallOddProductsWithAShortK) {
  int shallow = 0;
  for (int draw = 0; draw < 40; ++draw) {
    SCOPED_TRACE(next_schedule());
    const Case shape{.m = dice_.between(20, 140), .n = dice_.between(20, 140), .k = dice_.between(1, 70), .batch = 2};
    const Case problem = random_features(dice_, dice_.pick({Oddness::odd, Oddness::wild}), shape);
    shallow += int{kernel_of(Trial(problem)).starts_with("shallow")};
    expect_right(problem);
  }
  EXPECT_GT(shallow, 0);
}

TEST_F(Simulated, SmallTilesOfWarpsAtAnyAlignment) {
  std::set<std::string> kernels;
  for (int draw = 0; draw < 150; ++draw) {
    const auto extent = [&](int most) { return dice_.pick({1, 2, 4, 8}) * dice_.between(1, most); };
    const Case shape{.m = extent(9), .n = extent(12), .k = extent(dice_.pick({9, 40})), .batch = dice_.pick({1, 9})};
    Case problem = random_features(dice_, dice_.pick({Oddness::aligned, Oddness::odd, Oddness::wild}), shape);
    problem.sm_limit = dice_.pick({0, 1, 2});
    const std::string kernel = kernel_of(Trial(problem));
    if (!kernel.starts_with("warp")) continue;
    SCOPED_TRACE(next_schedule());
    kernels.insert(kernel);
    expect_right(problem);
  }
  EXPECT_GE(kernels.size(), 3);
}

TEST_F(Simulated, Conversions) {
  for (int format = PLUMB_FP8_TENSOR; format <= PLUMB_MXFP8; ++format) {
    for (const plumb_dtype type : {PLUMB_BF16, PLUMB_F16, PLUMB_F32}) {
      SCOPED_TRACE(next_schedule());
      ConversionCase problem{.coding = coded(static_cast<plumb_format>(format)),
                             .rows = dice_.between(129, 280),
                             .k = 32 * dice_.between(5, 12),
                             .batch = dice_.between(1, 2),
                             .type = type,
                             .special = dice_.one_in(2)};
      if (format == PLUMB_MXFP8) {
        problem.coding.type = dice_.pick({PLUMB_E4M3, PLUMB_E5M2});
        problem.rounding = dice_.pick({PLUMB_ROUND_CEIL, PLUMB_ROUND_FLOOR, PLUMB_ROUND_EVEN});
      }
      problem.coding.tiled = problem.coding.is_block_scaled() && dice_.one_in(2);
      problem.values = {
          .order = type == PLUMB_F16 ? Order::col : Order::row, .offset = dice_.pick({0, 0, 1}), .align = 16};
      problem.codes.order = dice_.pick({Order::row, Order::row, Order::col});
      expect_same_bits(problem);
    }
  }
  // Aligned activations, of which a thread holds one run or four.
  for (const plumb_dtype type : {PLUMB_BF16, PLUMB_F16}) {
    for (const std::int64_t k : {1040, 8208})
      expect_same_bits(
          {.coding = coded(type == PLUMB_BF16 ? PLUMB_FP8_ROW : PLUMB_FP8_1X128), .rows = 3, .k = k, .type = type});
  }
  // Rows that span several tiles, whose blocks meet at a tally.
  for (const std::int64_t k : {400, 1400}) {
    expect_same_bits(
        {.coding = coded(PLUMB_FP8_ROW), .rows = 136, .k = k, .values = {.order = Order::col, .align = 16}});
  }
}

TEST_F(Simulated, Layers) {
  for (const LayerCase& layer : layer_cases(dice_)) {
    SCOPED_TRACE(next_schedule());
    std::string differences;
    EXPECT_NO_THROW(differences = run_layer(layer)) << layer;
    EXPECT_EQ(differences, "") << layer;
  }
}

/// Leaves in the file PLUMB_SIM_TALLY how often each kernel ran, and which forms of instructions.
class Tally : public testing::Environment {
  void TearDown() override {
    const char* path = std::getenv("PLUMB_SIM_TALLY");
    if (path == nullptr) return;
    std::ofstream file(path);
    for (const auto& [name, launches] : sim::kernel_uses()) file << "kernel\t" << name << '\t' << launches << '\n';
    for (const std::string& form : sim::forms_run()) file << "form\t" << form << "\t1\n";
  }
};
const testing::Environment* const kTally = testing::AddGlobalTestEnvironment(new Tally);

}  // namespace
}  // namespace plumb::rig
