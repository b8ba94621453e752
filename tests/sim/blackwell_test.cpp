// Blackwell's rows of the kernel table, in the simulator: as sm_100 with PLUMB_ENABLE_SM100=1, and as sm_120.
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <sstream>

#include "plumb/sim.hpp"
#include "rig/grouped_trial.hpp"
#include "rig/scaled_trial.hpp"
#include "sim/layer.hpp"
#include "steps/kernels.hpp"

namespace plumb::rig {
namespace {

using detail::KernelRow;

/// What a plan says of the row.
std::string name_of(const KernelRow& row) {
  std::string name = row.loop_row().name;
  const std::string width = std::to_string(row.tile_n);
  if (row.runs == detail::kDense) return name + " 128x" + width + 'x';
  name.insert(std::min(name.find('-'), name.size()), "-grouped");
  return name + (row.paired() ? " 128x(.." + width + ")x" : " 128x" + width);
}

template <class Choices>
auto any_of(Dice& dice, const Choices& choices) {
  return choices[dice.between(0, std::ssize(choices) - 1)];
}

std::vector<Pair> fp4_pairs() {
  return {{coded(PLUMB_NVFP4), coded(PLUMB_NVFP4)}, {coded(PLUMB_MXFP4), coded(PLUMB_MXFP4)}};
}

std::vector<Pair> mxfp4_fp8_pairs() {
  return {
      main_w4a8_pairs()[0], {coded(PLUMB_FP8_TENSOR), coded(PLUMB_MXFP4)}, {coded(PLUMB_MXFP4), coded(PLUMB_FP8_ROW)}};
}

std::vector<Pair> pairs_for(detail::Reads reads) {
  if (reads == detail::Reads::fp8_by_fp8) return main_fp8_pairs();
  if (reads == detail::Reads::mxfp4_by_fp8) return mxfp4_fp8_pairs();
  return reads == detail::Reads::mxfp8 ? main_mxfp8_pairs() : fp4_pairs();
}

/// NVFP4 whose rows have scales from -0.5 to -1.875.
Coding negative_nvfp4() {
  Coding coding = coded(PLUMB_NVFP4);
  coding.first_scale = 0xB0;
  coding.last_scale = 0xBF;
  return coding;
}

/// Small, but so that one or two pairs meet several tiles, ragged ones among them, and go round their ring.
std::unique_ptr<Trial> draw(Dice& dice, const KernelRow& row) {
  const Oddness oddness = dice.pick({Oddness::aligned, Oddness::aligned, Oddness::odd, Oddness::wild});
  const auto reshape = [&](Case& problem) {
    do {
      problem.m = dice.between(1, dice.pick({40, 300, 800}));
      problem.n = dice.between(1, dice.pick({row.tile_n + 8, 800}));
      problem.k = dice.between(1, row.tile_k * dice.pick({2, 5, 14}));
      problem.batch = dice.pick({1, 1, 1, 3});
    } while (1.0 * problem.batch * problem.m * problem.n * problem.k > 3e7);
    if (dice.one_in(2)) std::swap(problem.m, problem.n);
    problem.sm_limit = dice.pick({0, 2, 3});
  };
  const auto sizes = [&] { return random_sizes(dice, dice.between(2, 5), dice.pick({12, 60, 400})); };
  if (row.scaled()) {
    const Pair pair = any_of(dice, pairs_for(row.loop_row().reads));
    const int grouping = row.runs == detail::kDense ? kDense : any_of(dice, groupings_for(pair));
    ScaledCase problem = random_scaled_case(dice, pair, grouping, oddness, 0);
    reshape(problem.base);
    problem.base.k = scaled(pair, 1, 1, problem.base.k).base.k;
    if (grouping != kDense) problem.sizes = sizes();
    return std::make_unique<ScaledTrial>(problem);
  }
  if (row.runs == detail::kDense) {
    Case problem = random_features(dice, oddness, {});
    reshape(problem);
    return std::make_unique<Trial>(problem);
  }
  GroupedCase problem = random_grouped_case(dice, any_of(dice, kGroupings), oddness, 3e6);
  if (!problem.is_list()) {
    reshape(problem.base);
    problem.sizes = sizes();
  }
  return std::make_unique<GroupedTrial>(problem);
}

/// One that the planner gives to this row.
std::unique_ptr<Trial> draw_for(Dice& dice, const KernelRow& row) {
  for (int attempt = 0; attempt < 2000; ++attempt) {
    std::unique_ptr<Trial> trial = draw(dice, row);
    if (trial->description().find(name_of(row)) != std::string::npos) return trial;
  }
  throw std::runtime_error("no plan has " + name_of(row));
}

std::uint64_t launches_of(const char* kernel) {
  std::uint64_t launches = 0;
  for (const sim::KernelUse& use : sim::kernel_uses())
    launches += use.name.find(kernel) != std::string::npos ? use.launches : 0;
  return launches;
}

class Blackwell : public RigTest {
 protected:
  ~Blackwell() override { sim::settings().seed = first_seed_; }

  /// Asynchronous work ends at once, as late as it can, and then twice at random.
  std::string use_schedule(int index) const {
    sim::settings().seed = index % 4 < 2 ? index % 2 : first_seed_ + index;
    return "schedule " + std::to_string(sim::settings().seed);
  }

  void expect_rows_right(detail::Set archs) {
    const char* given = std::getenv("PLUMB_SIM_CASES");
    const int cases = given != nullptr ? std::stoi(given) : 8;
    for (const KernelRow& row : detail::kKernels) {
      for (int index = 0; index < cases && row.loop_row().archs == archs; ++index) {
        SCOPED_TRACE(use_schedule(index));
        expect_right(*draw_for(dice_, row));
      }
    }
  }

  /// Dense and grouped, with E5M2 or negative scales on either side.
  void expect_codes_right(const char* kernel, std::initializer_list<plumb_format> formats) const {
    int index = 0;
    for (const plumb_format format : formats) {
      Coding rare = format == PLUMB_NVFP4 ? negative_nvfp4() : coded(format);
      if (rare.has_byte_codes()) rare.type = PLUMB_E5M2;
      for (const Pair& pair : {Pair{rare, coded(format)}, Pair{coded(format), rare}}) {
        for (ScaledCase problem :
             {scaled(pair, 250, 230, 288), scaled_groups(pair, PLUMB_SPLIT_M, {21, 0, 40}, 140, 288)}) {
          SCOPED_TRACE(use_schedule(index++));
          problem.base.sm_limit = 2;
          const ScaledTrial trial(problem);
          EXPECT_PRED_FORMAT2(testing::IsSubstring, kernel, trial.description());
          expect_right(trial);
        }
      }
    }
  }

  void expect_layouts_right(const char* plan) const {
    for (int index = 0; index < 8; ++index) {
      SCOPED_TRACE(use_schedule(index));
      const Case shape{.m = 250, .n = 250, .k = 70, .input = index < 4 ? PLUMB_BF16 : PLUMB_F16, .sm_limit = 2};
      const Trial trial(with_aligned_lines(with_layout(shape, index % 4)));
      EXPECT_PRED_FORMAT2(testing::IsSubstring, plan, trial.description());
      EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "repack", trial.description());
      expect_right(trial);
    }
  }

  void expect_tiled_scales_right(const char* kernel, const char* copies_if_masked) const {
    int index = 0;
    for (Coding tiled : {coded(PLUMB_NVFP4), negative_nvfp4(), coded(PLUMB_MXFP4), coded(PLUMB_MXFP8)}) {
      const Coding in_rows = coded(tiled.format);
      tiled.tiled = true;
      const Pair pair{tiled, tiled};
      ScaledCase batch = scaled(pair, 130, 200, 384), in_passes = scaled(pair, 40, 70, 1280);
      batch.base.batch = 2;
      in_passes.base.wide_d = true;
      for (const auto& [problem, copies] :
           {std::pair{batch, ""},
            {in_passes, ""},
            {scaled(pair, 90, 100, 640), ""},  // Narrow tiles, which start within those of the scales.
            {scaled(pair, 3, 300, 896), ""},
            {scaled({tiled, in_rows}, 260, 520, 128), ""},
            {scaled({in_rows, tiled}, 260, 520, 128), ""},
            {scaled_groups(pair, PLUMB_MASKED, {140, 0, 9}, 136, 128), copies_if_masked},
            {scaled_groups(pair, PLUMB_MASKED, {100, 0, 9}, 136, 128), copies_if_masked},
            {scaled_groups(pair, PLUMB_SPLIT_M, {21, 0, 140}, 136, 128), "repack A's scales + "},
            {scaled_groups(pair, PLUMB_SPLIT_N, {21, 0, 140}, 136, 128), "repack B's scales + "},
            {scaled(pair, 40, 40, 160), "repack A's scales + repack B's scales + "}}) {
        SCOPED_TRACE(use_schedule(index++));
        const ScaledTrial trial(problem);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "plan: " + std::string(copies) + kernel, trial.description());
        expect_right(trial);
      }
    }
  }

  /// Each runs the kernel at least so often.
  void expect_layers_right(const char* kernel, int launches) {
    int index = 0;
    for (const plumb_gate_order order : {PLUMB_GATE_FIRST, PLUMB_UP_FIRST, PLUMB_INTERLEAVED}) {
      for (const plumb_format format : {PLUMB_UNQUANTIZED, PLUMB_FP8_128X128, PLUMB_MXFP4, PLUMB_MXFP8}) {
        SCOPED_TRACE(use_schedule(index++));
        const plumb_dtype type = order == PLUMB_UP_FIRST ? PLUMB_F16 : PLUMB_BF16;
        const std::int64_t tokens = order == PLUMB_GATE_FIRST ? dice_.between(300, 400) : dice_.between(50, 70);
        const LayerCase layer{tokens, 160, 8 * dice_.between(5, 20), type, format, order};
        const std::uint64_t before = launches_of(kernel);
        EXPECT_EQ(run_layer(layer), "") << layer;
        EXPECT_GE(launches_of(kernel) - before, launches) << layer;
      }
    }
  }

  const std::uint64_t first_seed_ = sim::settings().seed;
  Dice dice_{first_seed_};
};

using Sm100 = Blackwell;
using Sm120 = Blackwell;

TEST_F(Sm120, EveryRowIsRight) { expect_rows_right(detail::kSm120); }

TEST_F(Sm120, EveryPairOfCodesIsRight) {
  expect_codes_right("sm120", {PLUMB_FP8_ROW, PLUMB_FP8_1X128, PLUMB_NVFP4, PLUMB_MXFP8});
}

TEST_F(Sm120, EveryTypeAndLayoutIsRight) {
  expect_layouts_right("plan: sm120");
  for (int index = 0; index < 8; ++index) {
    SCOPED_TRACE(use_schedule(index));
    GroupedCase problem = grouped(PLUMB_SPLIT_M, {21, 0, index % 2 == 0 ? 35 : 190}, 150, 70);
    problem.base.input = index < 4 ? PLUMB_BF16 : PLUMB_F16;
    problem.base = with_aligned_lines(with_layout(problem.base, index & 2));
    const GroupedTrial trial(problem);
    EXPECT_PRED_FORMAT2(testing::IsSubstring,
                        index % 2 == 0 ? "plan: sm120-grouped 128x32" : "plan: sm120-grouped 128x128",
                        trial.description());
    expect_right(trial);
  }
}

TEST_F(Sm120, TiledScalesAreReadInPlaceUnlessPaddedOrDivided) { expect_tiled_scales_right("sm120", ""); }

TEST_F(Sm120, LayersAreRight) { expect_layers_right("sm120_gemm", 1); }

TEST_F(Sm120, InvariantFp8KeepsItsBitsWhateverTheRows) {
  for (const plumb_format format : {PLUMB_FP8_ROW, PLUMB_FP8_1X128}) {
    std::vector<std::uint32_t> tallest;
    std::set<bool> narrow;
    for (const int m : {256, 1, 17}) {
      ScaledCase problem = scaled({coded(format), coded(format)}, m, 256, 640);
      problem.base.values = Fill::reals;
      problem.base.wide_d = problem.base.batch_invariant = true;
      const ScaledTrial trial(problem);
      narrow.insert(trial.description().find("sm120-fp8 128x32") != std::string::npos);
      trial.prepare();
      trial.launch();
      const std::vector<std::uint32_t> bits = trial.output_bits();
      if (tallest.empty()) tallest = bits;
      EXPECT_TRUE(std::equal(bits.begin(), bits.end(), tallest.begin())) << trial.description();
    }
    EXPECT_EQ(narrow.size(), 2);
  }
}

TEST_F(Sm100, EveryRowIsRight) { expect_rows_right(detail::kSm100); }

TEST_F(Sm100, EveryTypeAndLayoutIsRight) { expect_layouts_right("plan: tcgen05"); }

TEST_F(Sm100, TiledScalesAreReadInPlaceUnlessPaddedOrOfAGroupsRows) {
  expect_tiled_scales_right("tcgen05", "repack A's scales + ");
}

TEST_F(Sm100, EveryPairOfCodesIsRight) { expect_codes_right("tcgen05", {PLUMB_FP8_ROW, PLUMB_NVFP4, PLUMB_MXFP8}); }

TEST_F(Sm100, LayersAreRight) { expect_layers_right("sm100_gemm", 2); }

TEST_F(Sm100, OptionsThatRuleOutPairsGetThePortableKernel) {
  for (const Case& options : {Case{.batch_invariant = true}, Case{.sm_limit = 1}}) {
    const std::uint64_t before = launches_of("sm100_gemm");
    Case dense = options;
    dense.m = dense.n = dense.k = 136;
    expect_right(dense);
    GroupedCase groups = grouped(PLUMB_SPLIT_M, {40, 0, 9}, 136, 72);
    std::tie(groups.base.batch_invariant, groups.base.sm_limit) = std::tie(options.batch_invariant, options.sm_limit);
    expect_right(GroupedTrial(groups));
    for (const Pair& pair : {main_fp8_pairs()[0], fp4_pairs()[0], main_mxfp8_pairs()[1]}) {
      ScaledCase codes = scaled(pair, 40, 40, 64);
      std::tie(codes.base.batch_invariant, codes.base.sm_limit) = std::tie(options.batch_invariant, options.sm_limit);
      expect_right(codes);
    }
    EXPECT_EQ(launches_of("sm100_gemm"), before);
  }
}

/// The opcode, and the innermost line of the SM100 kernels' own that leads to it, with its caller if it is a helper's.
std::string own_statement(const std::string& synchronisation) {
  std::istringstream words(synchronisation);
  std::string statement, line;
  words >> statement;
  const bool is_of_pair = statement.starts_with("barrier.cluster");
  for (int wanted = is_of_pair ? 2 : 1; words >> line;) {
    const auto is_in = [&](const char* part) { return line.find(part) != std::string::npos; };
    if (is_in("plumb/ptx/") || is_in("tile/pdl.cuh") || (is_in("tile/ring.cuh") && statement.starts_with("mbarrier")))
      continue;
    if (!is_in("tile/pair_pipeline.cuh") && !is_in("tile/tcgen05.cuh") && !is_in("gemm/sm100/")) break;
    statement += ' ' + line.substr(line.rfind('/') + 1);
    if (--wanted == 0) return statement;
  }
  return "";
}

TEST_F(Sm100, DeletingAWaitIsReported) {
  std::vector<std::unique_ptr<Trial>> trials;
  const auto run = [](const Trial& trial) {
    trial.prepare();
    trial.launch();
    backend::wait(backend::main_stream());
  };
  // One pair, with three tiles of more steps than stages.
  trials.push_back(std::make_unique<Trial>(Case{.m = 768, .n = 32, .k = 64 * 11, .sm_limit = 2}));
  for (const Pair& pair : {main_fp8_pairs()[0], fp4_pairs()[0]}) {
    ScaledCase problem = scaled(pair, 256, 32, 256 * 9);
    problem.base.sm_limit = 2;
    trials.push_back(std::make_unique<ScaledTrial>(problem));
  }
  sim::synchronisations_run();
  std::map<std::string, std::set<std::string>> copies;
  for (const auto& trial : trials) run(*trial);
  for (const std::string& copy : sim::synchronisations_run()) copies[own_statement(copy)].insert(copy);
  copies.erase("");
  for (const char* opcode : {"griddepcontrol.wait", "tcgen05.wait::ld", "barrier.cluster.wait", "mbarrier.try_wait"})
    EXPECT_TRUE(std::ranges::any_of(copies, [&](const auto& copy) { return copy.first.starts_with(opcode); }))
        << opcode;

  for (const auto& [statement, deleted] : copies) {
    sim::settings().deleted = deleted;
    bool reported = false;
    for (std::size_t i = 0; i < 2 * trials.size() && !reported; ++i) {
      use_schedule(static_cast<int>(i));
      try {
        run(*trials[i / 2]);
      } catch (const std::runtime_error&) {
        reported = true;
      }
    }
    sim::take_reports();
    sim::settings().deleted.clear();
    // The pair's first sync releases the barriers too.
    EXPECT_TRUE(reported || statement.starts_with("fence.mbarrier_init")) << statement;
  }
}

}  // namespace
}  // namespace plumb::rig
