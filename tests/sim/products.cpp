#include "sim/products.hpp"

#include <cmath>
#include <map>
#include <set>
#include <sstream>

#include "rig/grouped_trial.hpp"
#include "rig/scaled_trial.hpp"

namespace plumb::rig {
namespace {

constexpr double kMostWork = 4e7;  // Multiply-adds. The check against FP64 takes longer than the simulator.

plumb_plan_info plan_of(const Trial& trial) {
  struct Explained : Trial {
    using Trial::explain;
  };
  plumb_plan_info plan{.size = sizeof plan};
  throw_if_failed((trial.*&Explained::explain)(&plan));
  return plan;
}

bool is_exact(const Case& problem) { return problem.values == Fill::integers && problem.activation <= PLUMB_RELU; }
bool is_exact(const GroupedCase& problem) { return is_exact(problem.base) && !problem.is_list(); }
bool is_exact(const ScaledCase& problem) { return is_exact(problem.base); }

/// Keeps the products that run a kernel too seldom met, or run a family of them in a new way.
class Selection {
 public:
  explicit Selection(int each) : each_(each) {}

  template <class Laid, class Problem>
  void offer(const Problem& problem, const std::string& variant = "") {
    const plumb_plan_info plan = plan_of(Laid(problem));
    // "repack A + hopper 128x64x64 stages 8 cluster 2x1 split-k 3" has the tile "hopper 128x64x64".
    std::string tile = variant, way = variant, previous;
    std::istringstream words(plan.kernel);
    for (std::string word; words >> word; previous = word) {
      const bool is_number = std::isdigit(word[0]) != 0;
      if (is_number && word.find('x') != std::string::npos && previous != "cluster") tile += previous + word;
      if (!is_number) way += word;
    }
    const bool has_one_wave = std::string_view(plan.reason).find(" in 1 waves") != std::string_view::npos;
    if (has_one_wave && problem_count_++ % 8 != 0) return;
    int& runs = runs_[tile == variant ? way : tile];
    if (!ways_.insert(way).second && (has_one_wave || runs >= each_)) return;
    runs += int{!has_one_wave};
    kept.push_back({plan.kernel, is_exact(problem), [problem] { return std::make_unique<Laid>(problem); }});
  }

  std::vector<Product> kept;

 private:
  int each_, problem_count_ = 0;
  std::map<std::string, int> runs_;
  std::set<std::string> ways_;
};

/// As likely below 30 as from there to 900.
std::int64_t any_extent(Dice& dice, double most) { return std::lround(std::pow(most, dice.between(0, 1000) / 1e3)); }

/// Half of the extents lie just below a multiple of 16, where wide tiles pay.
Case random_shape(Dice& dice) {
  const auto extent = [&] {
    return dice.one_in(2) ? any_extent(dice, 1500) : 16 * dice.between(1, 48) - dice.between(0, 9);
  };
  for (;;) {
    const Case shape{.m = extent(),
                     .n = extent(),
                     .k = dice.between(40, 160) << dice.between(0, 3),
                     .batch = dice.pick({1, 1, 1, 3})};
    if (1.0 * shape.m * shape.n * shape.k * shape.batch <= kMostWork) return shape;
  }
}

int few_multiprocessors(Dice& dice) { return dice.pick({1, 2, 2, 3, 4}); }

Oddness any_oddness(Dice& dice) { return dice.pick({Oddness::aligned, Oddness::aligned, Oddness::odd, Oddness::wild}); }

std::vector<Pair> main_pairs() {
  std::vector<Pair> pairs = main_fp8_pairs();
  for (const Pair& pair : main_fp4_pairs()) pairs.push_back(pair);
  for (const Pair& pair : main_mxfp8_pairs()) pairs.push_back(pair);
  for (const Pair& pair : main_int4_pairs()) pairs.push_back(pair);
  for (const Pair& pair : main_w4a8_pairs()) pairs.push_back(pair);
  return pairs;
}

/// With the storage and the epilogue of a random case.
ScaledCase random_scaled(Dice& dice, const Pair& pair, int grouping, const Case& shape) {
  ScaledCase problem = random_scaled_case(dice, pair, grouping, any_oddness(dice), 0);
  problem.base.m = shape.m;
  problem.base.n = shape.n;
  problem.base.k = scaled(pair, 1, 1, shape.k).base.k;
  problem.base.batch = shape.batch;
  problem.base.sm_limit = few_multiprocessors(dice);
  return problem;
}

/// Narrow groups, an empty one, and unless `few_rows` one of several tiles.
Sizes mixed_sizes(Dice& dice, bool few_rows) {
  Sizes sizes = random_sizes(dice, dice.between(2, 5), few_rows ? dice.pick({12, 50}) : 150);
  sizes[dice.between(0, std::ssize(sizes) - 1)] = few_rows ? dice.between(1, 16) : dice.between(257, 400);
  return sizes;
}

}  // namespace

std::string kernel_of(const Trial& trial) { return plan_of(trial).kernel; }

std::vector<Product> plain_products(Dice& dice, int each) {
  Selection selection(each);
  for (int draw = 0; draw < 6000; ++draw) {
    Case problem = random_features(dice, any_oddness(dice), random_shape(dice));
    problem.sm_limit = few_multiprocessors(dice);
    // One odd operand and no room to repack it is what the shifting kernels are for.
    if (dice.one_in(3)) {
      problem.a = {
          .order = dice.pick({Order::row, Order::col}), .offset = dice.between(0, 7), .pad = dice.between(0, 3)};
      problem.b = {.order = dice.pick({Order::row, Order::col}), .align = 8};
      problem.workspace = Workspace::none;
    }
    selection.offer<Trial>(problem);
  }
  // The smallest 32-bit tiles pay only where a matrix is no larger.
  for (int draw = 0; draw < 200; ++draw) {
    const auto extent = [&] { return 4 * dice.between(5, 16); };
    Case problem{.m = extent(), .n = extent(), .k = 4 * dice.between(40, 160), .batch = 5, .input = PLUMB_F32};
    problem.tf32 = dice.one_in(2);
    problem.sm_limit = 2;
    selection.offer<Trial>(with_layout(problem, dice.between(0, kLayouts - 1)));
  }
  return selection.kept;
}

std::vector<Product> scaled_products(Dice& dice, int each) {
  Selection selection(each);
  for (const Pair& pair : main_pairs()) {
    for (int draw = 0; draw < 100; ++draw)
      selection.offer<ScaledTrial>(random_scaled(dice, pair, kDense, random_shape(dice)));
    // Few rows by a long K, which is split.
    const Case skinny{.m = dice.between(1, 16), .n = 16 * dice.between(2, 6), .k = 32 * dice.between(132, 156)};
    ScaledCase problem = scaled(pair, skinny.m, skinny.n, skinny.k);
    problem.base.sm_limit = 4;
    selection.offer<ScaledTrial>(problem, name_of(pair));
  }
  return selection.kept;
}

std::vector<Product> grouped_products(Dice& dice, int each) {
  Selection selection(each);
  const auto shape = [&] {
    return Case{.m = dice.between(130, 280), .n = dice.between(130, 280), .k = dice.between(65, dice.pick({300, 700}))};
  };
  for (int draw = 0; draw < 10 * each; ++draw) {
    for (const plumb_grouping grouping : kGroupings) {
      GroupedCase problem = random_grouped_case(dice, grouping, any_oddness(dice), 3e6);
      if (!problem.is_list()) {
        const Case extents = shape();
        problem.sizes = mixed_sizes(dice, dice.one_in(3));
        std::tie(problem.base.m, problem.base.n, problem.base.k) = std::tie(extents.m, extents.n, extents.k);
      }
      problem.base.sm_limit = few_multiprocessors(dice);
      selection.offer<GroupedTrial>(problem, name_of(grouping));
    }
  }
  // More groups than a warp, and than the set-up kernel's block, can take at once.
  for (const std::int64_t count : {70, 700}) {
    selection.offer<GroupedTrial>(grouped(PLUMB_SPLIT_M, random_sizes(dice, count, 2), 16, 16), std::to_string(count));
  }
  for (const Pair& pair : main_pairs()) {
    for (const int grouping : groupings_for(pair)) {
      for (int draw = 0; draw < 2 * each; ++draw) {
        ScaledCase problem = random_scaled(dice, pair, grouping, shape());
        problem.sizes = mixed_sizes(dice, draw % 2 == 0);
        selection.offer<ScaledTrial>(problem);
      }
    }
  }
  return selection.kept;
}

std::vector<Product> all_products(Dice& dice, int each) {
  std::vector<Product> products;
  for (const auto draw : {plain_products, scaled_products, grouped_products}) {
    for (Product& product : draw(dice, each)) products.push_back(std::move(product));
  }
  return products;
}

GroupedCase with_decreasing_offsets(bool has_status) {
  GroupedCase problem = grouped(PLUMB_SPLIT_M, {40, 0, 56}, 40, 72);
  problem.bad_indices = {40, 8, 96};
  problem.has_status = has_status;
  problem.base.batch_invariant = true;  // So the set-up kernel reads them.
  return problem;
}

GroupedCase with_an_empty_sum_after_a_narrow_tile() {
  GroupedCase problem = grouped(PLUMB_LIST, {16, 16}, 40, 64);
  problem.base = with_aligned_lines(problem.base);
  problem.base.sm_limit = 1;
  problem.vary = [](int index, Case& member) {
    if (index == 1) std::tie(member.n, member.k) = std::pair(124, 0);
  };
  return problem;
}

}  // namespace plumb::rig
