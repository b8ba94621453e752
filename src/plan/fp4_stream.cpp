#include "plan/fp4_stream.hpp"

#include <algorithm>

#include "plan/grouped_plan.hpp"
#include "plumb/core/arena.hpp"

namespace plumb::detail::stream {
namespace {

constexpr std::int64_t kLeastK = kSliceK / 2;
constexpr std::int64_t kMostExtent = 1 << 22;
constexpr std::int64_t kMostOutputs = 1 << 30;

bool in_chunks(const Operand& x) {
  const int chunk = 16 / size_of(x.type);
  return x.col_stride == 1 && x.address % 16 == 0 && x.row_stride % chunk == 0 && x.batch_stride % chunk == 0;
}

/// Scales are copied as aligned words, four for a row's slice. That leaves MXFP4's rows room to start anywhere.
bool in_words(const Scaling& scaling) {
  const Operand& x = scaling.scales;
  return !scaling.tiled && x.col_stride == 1 && scaling.address_of(0, 0, 0) % 4 == 0 && x.batch_stride % 4 == 0 &&
         x.row_stride >= 0 && x.batch_stride >= 0 && (scaling.format == Format::mxfp4 || x.row_stride % 4 == 0);
}

/// The weights are `problem`'s A.
std::optional<Plan> plan_oriented(const Problem& problem, int groups, const Gate& gate, const Gpu& gpu,
                                  std::uintptr_t workspace) {
  const Operand activations = problem.b.transposed();
  const bool wanted = is_fp4(problem.a_scaling.format) && !problem.b_scaling.present() &&
                      !problem.options.batch_invariant && !problem.empty() && gpu.shared_bytes >= kTight.shared_bytes();
  const bool whole = problem.m % kTileRows == 0 && problem.m <= kMostExtent && problem.m * problem.n <= kMostOutputs &&
                     problem.k % 32 == 0 && problem.k >= kLeastK && problem.k <= kMostExtent;
  if (!wanted || !whole || !in_chunks(problem.a) || !in_chunks(activations) || !in_words(problem.a_scaling)) return {};

  const int sms = Profile{.options = problem.options, .gpu = gpu}.sms();
  const int all_slices = ceil_div(static_cast<int>(problem.k), kSliceK);
  const int splits = ceil_div(all_slices, kWarps);
  if (splits > sms) return {};
  const int slices = ceil_div(all_slices, splits);
  const int rows = static_cast<int>(problem.n);
  const int tiles = static_cast<int>(problem.m / kTileRows);
  const int most_bands = groups == 0 ? 1 : std::min(rows, groups + rows / kBandRows);
  // Few tiles are spread over the blocks before they are spread over a block's warps.
  const int ways = std::min({kWarps / slices, tiles, ceil_div(most_bands * tiles, sms / splits)});
  const int rounds = ceil_div(tiles, ways);
  const RowBands bands = gate.bands(problem.m);
  const int tile_step = bands.row<kTileRows / 2>(kTileRows, 0);
  const int lower_row = bands.row<kTileRows / 2>(0, 1);

  Plan plan{.operands = {.codes = problem.a,
                         .scales = problem.a_scaling.scales,
                         .activations = activations,
                         .codes_per_round = problem.a.row_stride * ways * tile_step,
                         .scales_per_round = problem.a_scaling.scales.row_stride * ways * tile_step,
                         .lower_codes = problem.a.row_stride * lower_row,
                         .lower_scales = problem.a_scaling.scales.row_stride * lower_row,
                         .globals = {problem.a_scaling.global, problem.b_scaling.global},
                         .output = problem.output,
                         .plain = problem.output.transposed().plain() && problem.output.d.batch_stride == 0},
            .gate = gate,
            .shape = {.rows = rows,
                      .tiles = tiles,
                      .k = static_cast<int>(problem.k),
                      .groups = groups,
                      .format = problem.a_scaling.format,
                      .ways = ways,
                      .tile_step = tile_step,
                      .slices = Divisor(slices),
                      .splits = Divisor(splits),
                      .rounds = Divisor(rounds),
                      .blocks_per_split = Divisor(std::min(sms / splits, most_bands * rounds))},
            .tuning = gpu.shared_bytes >= kRoomy.shared_bytes() ? kRoomy : kTight};
  plan.operands.scales.address = problem.a_scaling.address_of(0, 0, 0);
  if (splits == 1) return plan;

  Arena<128> arena;
  const auto partials = arena.add<float, 128>(splits * problem.n * problem.m);
  const auto row_groups = arena.add<std::int32_t, 128>(rows);
  const auto memory = arena.bind(unsafe_assume<std::byte, Space::global>(workspace));
  plan.operands.partials = memory[partials].address();
  plan.operands.row_groups = memory[row_groups].address();
  plan.workspace_bytes = arena.bytes();
  return plan;
}

}  // namespace

std::optional<Plan> plan_for(const Problem& problem, const Gpu& gpu, std::uintptr_t workspace,
                             std::size_t workspace_limit) {
  const bool weights_first = is_fp4(problem.a_scaling.format);
  if (weights_first == is_fp4(problem.b_scaling.format) || problem.batch != 1 ||
      (weights_first ? problem.n : problem.m) > kBandRows)
    return {};
  const auto plan = plan_oriented(weights_first ? problem : problem.transposed(), 0, {}, gpu, workspace);
  return plan && plan->workspace_bytes <= workspace_limit ? plan : std::nullopt;
}

std::optional<Plan> plan_for(const GroupedProblem& problem, const Gpu& gpu, std::uintptr_t workspace) {
  const Problem& whole = problem.whole;
  if (problem.grouping != Grouping::split_m || (problem.gate.present() && !suits_gate(problem)) ||
      whole.batch > kMostGroups || whole.m > kMostMeanRows * whole.batch)
    return {};
  auto plan = plan_oriented(whole.transposed(), static_cast<int>(whole.batch), problem.gate, gpu, workspace);
  if (!plan) return {};
  plan->operands.offsets = problem.data;
  plan->operands.status = problem.status;
  plan->shape.index_bytes = problem.index_bytes;
  return plan;
}

}  // namespace plumb::detail::stream
