// Groups with few tiles and a long K would leave most of the GPU idle. So each tile's K is split, into a matrix of FP32
// for each part, and the kernel that ends a dense product's split adds those.
#include <algorithm>
#include <limits>

#include "plan/cost.hpp"
#include "plan/routes.hpp"

namespace plumb::detail {
namespace {

bool can_split(const Problem& problem, const Target& target) {
  const Groups& groups = problem.groups;
  if (!target.has_wgmma() || problem.quantized() || problem.options.batch_invariant || groups.alphas != 0) return false;
  if (problem.gate.present()) return false;
  if (problem.m < 2 || problem.n < 2 || problem.batch == 0 || has_few_rows_to_stream(problem)) return false;
  // The sum knows no group of rows, so it could not tell whose bias a row has, or that it lies past the last offset.
  return groups.grouping == Grouping::split_k || (groups.grouping == Grouping::split_m && problem.output.bare());
}

int best_splits(Problem problem, const Target& target) {
  const auto time = [&](int splits) {
    problem.groups.splits = static_cast<std::uint8_t>(splits);
    double least = std::numeric_limits<double>::infinity();
    for (const KernelRow& row : kKernels) {
      if (row.runs == kGroups && row.wgmma() && row.loop_row().reads == reads_of(problem))
        least = std::min(least, grouped_time(problem, row, target));
    }
    return least;
  };
  const bool along_k = problem.groups.grouping == Grouping::split_k;
  const double outputs = 1.0 * problem.m * problem.n * (along_k ? problem.batch : 1);
  constexpr int kShortestPart = 128;
  constexpr double kMostPartialSums = 16e6, kLeastGain = 0.88;
  const double most =
      std::min(1.0 * problem.k / (along_k ? problem.batch : 1) / kShortestPart, kMostPartialSums / outputs);
  if (most < 2) return 1;
  int best = 1;
  double best_time = kLeastGain * time(1);
  for (const int splits : {2, 3, 4, 6, 8, 12, 16, 24, 32}) {
    if (splits > most) break;
    if (const double own = time(splits); own < best_time) best = splits, best_time = own;
  }
  return best;
}

}  // namespace

bool add_split_groups(Planner& planner, const Problem& problem) {
  const int splits = can_split(problem, planner.target) ? best_splits(problem, planner.target) : 1;
  if (splits == 1) return false;
  const int matrices = problem.groups.has_tail() ? 1 : static_cast<int>(problem.batch);
  const auto m = static_cast<int>(problem.m), n = static_cast<int>(problem.n);
  const PartialShape shape{matrices * splits, m, round_up<4>(n)};
  return planner.try_to([&] {
    const AlignedRows<float> partials{planner.memory.take<float>(std::int64_t{shape.slots} * m * shape.pitch.value()),
                                      widen(m) * shape.pitch, shape.pitch};
    Problem parts = problem;
    parts.groups.splits = static_cast<std::uint8_t>(splits);
    parts.output = {.d = {partials.first.address(), matrices > 1 ? splits * partials.batch_stride.value() : 0,
                          shape.pitch.value(), 1, DType::f32}};
    if (!add_grouped(planner, parts)) return false;
    const Tiling whole_matrices{.batch = matrices,
                                .m = m,
                                .n = n,
                                .steps = splits,
                                .tile_m = round_up<8>(m).value(),
                                .tile_n = round_up<8>(n).value(),
                                .split_units = matrices,
                                .splits = splits};
    add_reduce(planner, whole_matrices, {.result = problem.output, .partials = partials}, shape);
    if (!planner.fits()) planner.note_short_of_workspace();
    return planner.fits();
  });
}

}  // namespace plumb::detail
