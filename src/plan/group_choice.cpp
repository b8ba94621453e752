// The fastest way for unquantised groups with offsets. Small or odd ones take the light kernel. Those with few tiles
// and a long K would leave most of the GPU idle, so each tile's K is split, into a matrix of FP32 for each part, and
// the kernel that ends a dense product's split adds those.
#include "plan/group_cost.hpp"
#include "plan/planner.hpp"
#include "plan/tuning.hpp"

namespace plumb::detail {
namespace {

bool can_split(const Problem& problem) {
  if (problem.m < 2 || problem.n < 2) return false;
  // The sum knows no group of rows, so it could not tell whose bias a row has, or that it lies past the last offset.
  const Grouping grouping = problem.groups.grouping;
  return grouping == Grouping::split_k || (grouping == Grouping::split_m && problem.output.bare());
}

GroupWay fastest_way(const Problem& problem, const Target& target, bool may_split) {
  constexpr int kFirstLight = find_kernel([](const KernelRow& row) { return row.light(); });
  const GroupCosts costs(problem, target);
  const Reads reads = reads_of(problem);
  GroupWay best = costs.fastest_on_hopper(may_split);
  for (int kernel = kFirstLight; kernel < std::ssize(kKernels) && kKernels[kernel].light(); ++kernel) {
    if (kKernels[kernel].loop_row().reads != reads || !light_can_take(problem, kKernels[kernel])) continue;
    if (const GroupWay way = costs.fastest_on_light(kernel, may_split); way.microseconds < best.microseconds)
      best = way;
  }
  return best;
}

bool add_split(Planner& planner, const Problem& problem, GroupWay way) {
  const int splits = way.splits;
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
    if (kKernels[way.kernel].light()) {
      add_light_groups(planner, parts, way.kernel);
    } else if (!add_grouped(planner, parts)) {
      return false;
    }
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

}  // namespace

bool add_groups_by_estimate(Planner& planner, const Problem& problem) {
  const Target& target = planner.target;
  const bool plain = problem.groups.has_offsets() && !problem.quantized() && !problem.gate.present() &&
                     problem.groups.picks == 0 && !problem.empty();
  // Each of these ways rounds in its own order, and the number of rows decides among them.
  if (!plain || !target.has_wgmma() || problem.options.batch_invariant) return false;
  if (const int forced = target.forced.kernel; forced != kNoKernel) {
    const bool light = kKernels[forced].light() && light_can_take(problem, kKernels[forced]);
    if (light) add_light_groups(planner, problem, forced);
    return light;
  }
  if (add_streamed_groups(planner, problem)) return true;
  GroupWay way = fastest_way(problem, target, can_split(problem));
  if (way.splits > 1) {
    if (add_split(planner, problem, way)) return true;
    way = fastest_way(problem, target, false);
  }
  if (kKernels[way.kernel].light()) add_light_groups(planner, problem, way.kernel);
  return kKernels[way.kernel].light();
}

}  // namespace plumb::detail
