#include "plan/grouped_plan.hpp"

#include <algorithm>
#include <limits>

#include "plan/moe_steps.hpp"
#include "plan/pairing.hpp"

namespace plumb::detail {
namespace {

KernelSpec hopper_spec(const GroupedProblem& problem) {
  const Problem& whole = problem.whole;
  if (!whole.quantized()) return kGroupedPlain;
  const auto at_most_rows = [&](int rows) {
    const bool ragged_b = keeps_sides(whole, problem.grouping) == (problem.grouping == Grouping::split_n);
    if (problem.has_tail() && ragged_b) return problem.axis() <= rows * whole.batch;
    return problem.grouping == Grouping::masked && ragged_b && whole.m <= 2 * rows;
  };
  if (is_fp8(whole.a_scaling.format)) return at_most_rows(48) ? kGroupedFp8Narrow : kGroupedFp8;
  return at_most_rows(64) ? kGroupedFp4Narrow : kGroupedFp4;
}

/// A pair of blocks can share a group's rows. If they are few, that saves less than keeping in step costs.
bool worth_sharing_rows(const GroupedProblem& problem) {
  return !problem.has_tail() || problem.axis() > kWidestGroupTile * problem.whole.batch;
}

}  // namespace

GroupedPlan plan_groups(const GroupedProblem& problem, const Gpu& gpu) {
  const int sms = Profile{.options = problem.whole.options, .gpu = gpu}.sms();
  // A list's group is aligned or not depending on its rows, and the two FP8 kernels round differently.
  const bool one_kernel = problem.is_list() && problem.whole.quantized() && problem.whole.options.batch_invariant;
  const bool hopper = gpu.hopper && problem.whole.a.type != DType::f32 && !is_fp4_pair(problem.whole) && !one_kernel;
  bool aligned = always_aligned(problem);
  if (problem.grouping == Grouping::host_list) {
    aligned = std::ranges::all_of(host_entries(problem), [&](const plumb_group& entry) {
      const Problem group = problem.group(entry);
      return group.empty() || tma_can_read(group);
    });
  }
  const KernelSpec spec = hopper_spec(problem);
  const bool banded = problem.gate.in_halves();
  const bool weights_as_b = hopper && spec == kGroupedFp8;
  const bool alone = !worth_sharing_rows(problem) || weights_as_b || problem.a_rows != 0;
  return {{hopper, alone ? 1 : std::min(sms, 2), spec.tile_n, spec.tile_k(), weights_as_b, banded},
          spec,
          !hopper || !aligned,
          sms};
}

WarmWeights plan_warming(const GroupedProblem& problem, const GroupedPlan& plan) {
  const Problem& whole = problem.whole;
  const bool by_rows = problem.grouping == Grouping::split_m || problem.grouping == Grouping::masked;
  if (!plan.kernels.hopper || !by_rows || whole.empty() || whole.options.sm_limit != 0) return {};
  constexpr int kMostRows = 32;  // In the mean group.
  const bool few_rows = whole.m <= (problem.has_offsets() ? kMostRows * whole.batch : 2 * kMostRows);
  const Lines lines = lines_of_b(whole);
  if (!few_rows || lines.major != Major::k || fit_of(lines) != Fit::aligned) return {};
  // Each row may be in a group of its own, and there may be as few tiles as that.
  const std::int64_t groups = problem.has_offsets() ? std::min(whole.m, whole.batch) : whole.batch;
  const std::int64_t tiles = std::min<std::int64_t>(plan.sms, groups * ceil_div(whole.n, kGroupTileM));
  constexpr std::int64_t kWarmBytes = 8'000'000;  // What memory can deliver meanwhile.
  const std::int64_t share = round_up<256>(kWarmBytes / (tiles * kGroupTileM)).value();
  return {.address = lines.address,
          .group_bytes = lines.batch_stride * lines.element_bytes,
          .row_bytes = lines.pitch * lines.element_bytes,
          .rows = static_cast<int>(whole.n),
          .bytes = static_cast<int>(std::min(share, lines.length * lines.element_bytes)),
          .tiles = static_cast<int>(tiles)};
}

bool suits_gate(const GroupedProblem& problem) {
  const Problem& whole = problem.whole;
  const Output& output = whole.output;
  const bool only_bias = !output.c.present() && output.bias.row_stride == 0 && output.activation == Activation::none;
  return problem.grouping == Grouping::split_m && !is_fp4(whole.a_scaling.format) && only_bias && whole.n % 16 == 0 &&
         moe::in_whole_chunks(output.d, whole.n) && !has_column_major_output(whole) &&
         moe::in_whole_chunks(problem.gate.gated, whole.n / 2) &&
         (!problem.gate.in_halves() || lines_of_b(whole).major == Major::k);
}

bool fuses_gate(const GroupedProblem& problem, const GroupedPlan& plan) {
  const Problem& whole = problem.whole;
  // A pass of the wide kernel has one scale for its 128 columns, so a band must not straddle two blocks.
  const bool splits_blocks = plan.kernels.weights_as_b && plan.kernels.banded &&
                             whole.b_scaling.format == Format::fp8_128x128 && whole.n / 2 % kFp8Block != 0;
  return suits_gate(problem) && !splits_blocks;
}

bool fuses_gather(const GroupedProblem& problem, const GroupedPlan& plan) {
  if (plan.portable || plan.spec != kGroupedPlain || !problem.gate.present() || !fuses_gate(problem, plan))
    return false;
  const Problem& whole = problem.whole;
  const bool whole_steps = whole.k > 0 && whole.k % plan.spec.tile_k() == 0 && whole.a.col_stride == 1;
  const bool in_reach = !whole.empty() && whole.a.row_stride / 8 <= std::numeric_limits<int>::max() / whole.m;
  // A copy is made once. A gather is repeated for every tile of the weights, and no pair of blocks can share it.
  const std::int64_t most_columns = worth_sharing_rows(problem) ? 1536 : 4096;
  return whole_steps && in_reach && whole.n <= most_columns;
}

}  // namespace plumb::detail
