// Every row of the table of kernels, alone and in clusters. Few blocks take all the tiles, so that each meets full,
// ragged and narrow ones in a row.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include "gpu/gated_layer.hpp"
#include "gpu/late.hpp"
#include "kernels/gemm/params.hpp"
#include "rig/grouped_trial.hpp"
#include "rig/scaled_trial.hpp"
#include "runtime/runtime.hpp"

namespace plumb::rig {
namespace {

using detail::kKernels;
using detail::Loop;
using detail::Reads;

constexpr auto kEntryOf = []<std::size_t... Index>(std::index_sequence<Index...>) {
  return std::array{&detail::entry_in<kKernels[Index].unit>...};
}(std::make_index_sequence<kKernels.size()>{});

class Rows : public RigTest, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override {
    RigTest::SetUp();
    if (IsSkipped()) return;
    if (!detail::is_in(detail::gpu_target(backend::device()).arch, row_.loop_row().archs))
      GTEST_SKIP() << "not for this GPU";
    check(cudaFuncGetName(&name_, kEntryOf[GetParam()](GetParam()).function));
  }

  void TearDown() override { detail::force({}); }

  /// Whether B is permuted.
  [[nodiscard]] std::vector<bool> orders() const {
    if (!row_.reads_permuted()) return {false};
    if (row_.needs_permuted()) return {true};
    return {false, true};
  }

  /// With each size of cluster, and each order of K, that the kernel can have.
  template <class Body>
  void for_each_cluster(bool swap, const Body& body) {
    const bool never_pairs = detail::has_weights_as_b(row_) || row_.blocks_per_sm() > 1;
    const bool alone = row_.gathers_rows() || (row_.runs != detail::kDense && never_pairs);
    for (cluster_ = row_.paired() ? 2 : 1; cluster_ <= (row_.needs_tma() && !alone ? 2 : 1); ++cluster_) {
      for (const bool permutes : orders()) {
        detail::force({GetParam(), cluster_, swap, false, permutes});
        body();
      }
    }
  }

  void expect_run_and_right(const Trial& trial) const {
    const std::string context = "clusters of " + std::to_string(cluster_);
    expect_no_faults(trial, context, [&] {
      const Graph graph([&] { trial.launch(); });
      trial.prepare();
      graph.replay();
      return graph.launches(name_, cluster_) ? trial.faults() : "another kernel has run";
    });
    for (const Input input : {Input::a, Input::b})
      expect_no_faults(trial, context + ", LATE", [&] { return faults_behind_late_writer(trial, input); });
  }

  [[nodiscard]] std::vector<Pair> pairs() const {
    if (row_.loop == Loop::fp8_stream) return {main_fp8_pairs()[4]};
    if (reads_ == Reads::fp8_by_fp8) return {main_fp8_pairs()[0], main_fp8_pairs()[2]};
    if (reads_ == Reads::mxfp8) return {main_mxfp8_pairs()[0]};
    if (reads_ == Reads::fp4_by_fp4) return {main_fp4_pairs()[4], main_fp4_pairs()[5]};
    if (reads_ == Reads::mxfp4_by_fp8) return {main_w4a8_pairs()[0]};
    if (reads_ == Reads::int4_by_fp8) return {main_w4a8_pairs()[1], main_w4a8_pairs()[2]};
    if (reads_ == Reads::int4_by_halves) {
      std::vector<Pair> found = main_int4_pairs();
      if (row_.unit == detail::Unit::dense_stream) found.pop_back();  // A whole row's scale is half a word.
      if (row_.tile_k > 128) found[2].b.group = 64;  // Its step cannot hold groups of 32, nor stream them off the grid.
      return found;
    }
    if (row_.by_words()) {
      std::vector found{main_fp4_pairs()[0], main_fp4_pairs()[3]};
      for (Pair& pair : found) pair.b.scales = {.offset = 1};
      return found;
    }
    return reads_ == Reads::fp4_by_halves ? std::vector{main_fp4_pairs()[0], main_fp4_pairs()[3]} : std::vector<Pair>{};
  }

  [[nodiscard]] bool in_fp32() const { return reads_ == Reads::floats || reads_ == Reads::floats_as_tf32; }

  /// The kernel's A has `m` rows, and its B `n` columns. More than three steps of K are for clusters that split it.
  void try_dense(std::int64_t m, std::int64_t n, bool swap, int steps = 3) const {
    const bool streams = row_.streams();
    const auto tried = [&](Case problem) {
      problem.batch = streams ? 1 : 3;
      problem.sm_limit = steps > 3 ? 0 : 2;
      problem.d.align = n % 2 == 0 ? 8 : 1;
      return problem;
    };
    const int ragged = row_.unit == detail::Unit::dense_stream ? row_.tile_k : 32;  // Its scales are whole words.
    const std::int64_t k = steps * row_.tile_k + (row_.shifted() ? 0 : ragged);
    for (Pair pair : pairs()) {
      if (!swap && (row_.decodes() || streams || reads_ == Reads::mxfp4_by_fp8)) std::swap(pair.a, pair.b);
      ScaledCase problem = swap ? scaled(pair, n, m, k) : scaled(pair, m, n, k);
      problem.base = tried(problem.base);
      if (row_.loop == Loop::mma_fp8) {  // Hopper runs it for operands that it can neither read nor copy.
        problem.base.a.offset = 1;
        problem.base.workspace = Workspace::none;
      }
      expect_run_and_right(ScaledTrial(problem));
    }
    if (!pairs().empty()) return;
    Case problem = with_aligned_lines({.m = swap ? n : m,
                                       .n = swap ? m : n,
                                       .k = k,
                                       .input = in_fp32() ? PLUMB_F32 : PLUMB_BF16,
                                       .tf32 = reads_ == Reads::floats_as_tf32});
    Storage& left = swap ? problem.b : problem.a;
    left.offset = row_.shifted() ? 3 : 0;
    if (row_.loop == Loop::wgmma_shifted_mn) left.order = swap ? Order::row : Order::col;
    expect_run_and_right(Trial(tried(problem)));
  }

  void try_groups() const {
    const bool streams = row_.streams();
    const Sizes sizes = streams ? Sizes{17, 0, 2, 9, 0, 0, 0} : Sizes{2 * row_.tile_n + 20, 0, 2, row_.tile_n, 37, 7};
    for (const std::int64_t columns : {streams ? 48 : 276, streams ? 16 : 4}) {
      for (const Pair& pair : pairs()) {
        ScaledCase problem = scaled_groups(pair, PLUMB_SPLIT_M, sizes, columns, 2 * row_.tile_k + 32);
        problem.base.sm_limit = 2;
        expect_run_and_right(ScaledTrial(problem));
      }
      if (!pairs().empty()) continue;
      GroupedCase problem = grouped(PLUMB_SPLIT_M, sizes, columns, 2 * row_.tile_k + 32);
      problem.base.input = in_fp32() ? PLUMB_F32 : PLUMB_BF16;
      problem.base.tf32 = reads_ == Reads::floats_as_tf32;
      problem.base.sm_limit = 2;
      expect_run_and_right(GroupedTrial(problem));
    }
  }

  void try_gate() const {
    const plumb_format weights = pairs().empty() ? PLUMB_UNQUANTIZED : pairs()[0].b.format;
    const plumb_format format = reads_ == Reads::fp8_by_fp8 ? PLUMB_FP8_ROW : weights;
    const std::int64_t hidden = row_.by_words() ? 320 : 256;  // Its rows of scales are then off the grid.
    const std::int64_t tokens =
        row_.streams() ? (reads_ == Reads::fp4_by_halves ? 20 : 8) : (row_.runs == detail::kGathering ? 2900 : 500);
    const std::int64_t inner = row_.w4a8() ? 736 : (row_.runs == detail::kGathering ? 584 : 712);
    GatedLayer layer(
        {tokens, hidden, inner, format, in_fp32() ? PLUMB_F32 : PLUMB_BF16, PLUMB_GATE_FIRST, true, row_.w4a8()});
    const Outcome apart = layer.run(1);
    EXPECT_GT(std::set(apart.y.begin(), apart.y.end()).size(), 16) << "results that are all NaN would compare equal";
    for (const bool late : {false, true}) {
      const Outcome fused = layer.run(0, late);
      EXPECT_TRUE(fused.graph->launches(name_, cluster_));
      // A row that only gates leaves the plain product to its twin, whose sums are the same.
      EXPECT_TRUE(fused.pre_activation == apart.pre_activation && fused.y == apart.y) << "late " << late;
    }
  }

  void try_backward() const {
    // Y's gradient is gathered only in whole steps of K.
    GatedLayer layer({2900, row_.runs == detail::kGateGradient ? 328 : 320, 200, PLUMB_UNQUANTIZED, PLUMB_BF16,
                      PLUMB_GATE_FIRST, false});
    const Gradients apart = layer.run_backward(1), fused = layer.run_backward(0);
    EXPECT_GT(std::set(apart.x.begin(), apart.x.end()).size(), 16) << "results that are all NaN would compare equal";
    EXPECT_FALSE(apart.graph->launches(name_));
    EXPECT_TRUE(fused.graph->launches(name_, cluster_));
    EXPECT_TRUE(fused.x == apart.x && fused.gate_up == apart.gate_up && fused.down == apart.down);
    const float largest = std::ranges::max(apart.topk_weights);
    EXPECT_TRUE(std::ranges::equal(fused.topk_weights, apart.topk_weights,
                                   [&](float a, float b) { return std::abs(a - b) < 1e-5F * largest; }));
  }

  const detail::KernelRow& row_ = kKernels[GetParam()];
  const Reads reads_ = row_.loop_row().reads;
  const char* name_ = nullptr;
  int cluster_ = 1;
};

TEST_P(Rows, AreRightOnFullRaggedAndNarrowTiles) {
  const bool streams = row_.streams();
  for (const bool swap : {false, true}) {
    if ((row_.runs & detail::kDense) == 0 || (swap && !row_.loop_row().tuned && !streams)) break;
    for_each_cluster(swap, [&] {
      if (streams && row_.loop != Loop::fp8_stream && detail::gpu_target(backend::device()).has_wgmma()) {
        for (const int steps : {4, 17}) try_dense(80, steps == 4 ? 41 : 20, swap, steps);  // In several bands.
      }
      if (streams) return try_dense(80, row_.loop == Loop::fp8_stream ? 3 : 11, swap);
      for (const int n : {2, 9, row_.tile_n + 20, 2 * row_.tile_n}) try_dense(2 * row_.tile_m + 20, n, swap);
    });
  }
  if (row_.runs == detail::kDense && detail::splits_in_pairs(row_)) {
    cluster_ = 2;
    for (const bool swap : {false, true}) {
      detail::force({GetParam(), cluster_, swap, true, swap && row_.reads_permuted()});
      for (const int n : {9, row_.tile_n}) try_dense(row_.tile_m + 24, n, swap, 5);
    }
  }
  if ((row_.runs & (detail::kGroups | detail::kByOffsets)) != 0) for_each_cluster(false, [&] { try_groups(); });
  if (row_.may_gate()) for_each_cluster(false, [&] { try_gate(); });
  if (row_.differentiates() || row_.gathers_k()) for_each_cluster(false, [&] { try_backward(); });
}

INSTANTIATE_TEST_SUITE_P(Table, Rows, testing::Range(0, static_cast<int>(kKernels.size())));

}  // namespace
}  // namespace plumb::rig
