// Plans the light kernel, which steps/light.hpp describes.
#include "plan/planner.hpp"

namespace plumb::detail {

bool light_can_take(const Problem& problem, const KernelRow& row) {
  const Groups& groups = problem.groups;
  if (!is_in(groups.grouping, set_of(Grouping::split_m, Grouping::split_k)) || problem.batch > light::kMostGroups)
    return false;
  // Only the set-up kernel compares the offsets with those that an operand was quantised with.
  const bool has_twin_offsets = (groups.quantized_with[0].address | groups.quantized_with[1].address) != 0;
  if (has_twin_offsets || has_column_major_output(problem)) return false;
  const Lines a = lines_of_a(problem), b = lines_of_b(problem);
  // An M-major tile is a whole strip wide, and meets only an N-major one.
  const bool has_layout = a.major == Major::k || (b.major == Major::mn && row.tile_m >= 64);
  const std::int64_t tiles = (problem.m / row.tile_m + 2) * (problem.n / row.tile_n + 1);
  return a.step == 1 && b.step == 1 && has_layout && tiles * problem.batch < kGroupLimit;
}

void add_light_groups(Planner& planner, const Problem& problem, int kernel) {
  const KernelRow& row = kKernels[kernel];
  const auto m = static_cast<int>(problem.m), n = static_cast<int>(problem.n), groups = static_cast<int>(problem.batch);
  const bool splits_k = problem.groups.grouping == Grouping::split_k;
  const int splits = problem.groups.splits;
  const int down = ceil_div(m, row.tile_m), across = ceil_div(n, row.tile_n);
  const int items = (splits_k ? groups * down : m / row.tile_m + groups + 1) * across * splits;
  const Lines a = lines_of_a(problem), b = lines_of_b(problem);
  Output output = problem.output;
  if (splits > 1) output.d.batch_stride = m * output.d.row_stride;
  // Each block reads the offsets, which only the shortest tiles notice. Longer ones differ, and are best dealt out
  // singly.
  const bool persists = splits_k && problem.k < groups * row.tile_k;
  take_group_table(planner, problem);
  planner.add(light::Gemm{kernel,
                          planner.blocks_for(items, persists ? light::kResidentBlocks * planner.sms() : items),
                          {m, n, static_cast<int>(problem.k), groups, items, Divisor(across), Divisor(down),
                           Divisor(splits), splits_k, a.major, b.major, problem.a.type},
                          {a,
                           b,
                           {output, {.d = output.d, .c = output.c, .beta = output.beta}},
                           {problem.groups.data, groups, problem.groups.index_bytes},
                           problem.groups.status}});
}

}  // namespace plumb::detail
