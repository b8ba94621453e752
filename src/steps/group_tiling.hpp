// How each group is tiled, and by which kernel. The GPU's set-up kernel runs this for sizes that only it can see.
#pragma once

#include "plumb/core/tiling.hpp"
#include "problem/groups.hpp"
#include "steps/kernels.hpp"

namespace plumb::detail {

/// Both grouped kernels take the weights as their A and the dimension that varies by group as their N, which wgmma
/// can follow in steps of 16.
inline constexpr int kGroupTileM = 128;
inline constexpr int kWidestGroupTile = 256;
inline constexpr int kMiddleGroupTile = 160;
inline constexpr int kNarrowGroupTile = 64;
inline constexpr int kHalfSmTile = 48;  ///< Of the kernels that have two blocks on each SM.
inline constexpr int kWidestW4a8Tile = 192;
inline constexpr int kPortableGroupTileN = 128;

/// The wide FP8 kernel is the exception, since its scales cost least that way.
constexpr bool has_weights_as_b(const KernelRow& row) {
  return row.loop == Loop::wgmma_fp8 && row.tile_n == kWidestGroupTile;
}

/// What the host knows of the kernels that will run.
struct GroupKernels {
  bool hopper = false;            ///< There is one for the groups that TMA can read.
  int cluster = 1;                ///< Blocks, one below the other, that share their B.
  int widest = kWidestGroupTile;  ///< That one's tile, or else the other's.
  int step_k = 64;                ///< A power of two.
  bool weights_as_b = false;      ///< Then a tile is always the widest, and its rows are the groups'.
  bool banded = false;            ///< The weights are loaded in bands from either half, for a gate.
  int least_k = 0;                ///< The other kernel takes a shorter K.
  bool takes_all = false;         ///< There is no other.
  bool gathers_k = false;         ///< The problem's B stays the kernel's A, however the output lies.
};

/// One group, as the kernels see it.
struct GroupPlan {
  Lines a, b;
  Scaling scalings[2];
  DType types[2];
  Output output;
  bool transposed;  ///< The kernel's rows are the output's columns.
  bool hopper;
  Tiling tiling;
};

constexpr bool tma_can_read(const Problem& group) {
  const auto readable = [&](const Lines& lines) {
    return fit_of(lines) == Fit::aligned && (lines.major == Major::k || !group.quantized());
  };
  return group.k == 0 || (readable(lines_of_a(group)) && readable(lines_of_b(group)));
}

/// ceil_div() for a power of two that the compiler cannot see. Every product waits for the set-up kernel's divisions.
constexpr int ceil_div_by_power(int value, int power) {
#ifdef __CUDA_ARCH__
  return (value + power - 1) >> (31 - __clz(power));
#else
  return ceil_div(value, power);
#endif
}

/// Equal tiles, as few as will do, so that 300 rows are not 256 and a sliver.
constexpr int group_tile_width(int extent, Major major, int widest = kWidestGroupTile) {
  const int tiles = (widest & (widest - 1)) == 0 ? ceil_div_by_power(extent, widest) : ceil_div(extent, widest);
  const int share = ceil_div(extent, tiles);
  return major == Major::k ? round_up<16>(share).value() : std::min(round_up<64>(share).value(), widest);
}

/// Whether the kernels' A is the problem's own, not its B. A lone 4-bit operand must be, to be decoded in registers.
constexpr bool keeps_sides(const Problem& problem, Grouping grouping) {
  const bool packed_a = is_4_bit(problem.a_scaling.format);
  return packed_a != is_4_bit(problem.b_scaling.format) ? packed_a : grouping == Grouping::split_n;
}

/// For a runnable group that is not empty.
constexpr GroupPlan plan_group(Problem group, Grouping grouping, GroupKernels kernels) {
  if (keeps_sides(group, grouping)) group = group.transposed();
  if (grouping == Grouping::split_k && !kernels.gathers_k) {
    group = with_row_major_output(group);
    // An unaligned output leaves element by element, and in longer runs if the kernel's rows are its own.
    if ((group.output.d.row_stride & 3) != 0 && !group.quantized()) group = group.transposed();
  }
  const bool readable = kernels.takes_all || tma_can_read(group);
  const bool weights_as_b = kernels.weights_as_b && readable;
  if (weights_as_b) group = group.transposed();
  // With one row or column either way is right, and each kernel takes the one that it writes faster.
  const bool transposed = weights_as_b ? has_column_major_output(group.transposed()) : !has_column_major_output(group);
  GroupPlan plan{
      .a = lines_of_b(group),
      .b = lines_of_a(group),
      .scalings = {group.b_scaling, group.a_scaling},
      .types = {group.b.type, group.a.type},
      .output = transposed ? group.output : group.output.transposed(),
      .transposed = transposed,
      .hopper = kernels.takes_all || (kernels.hopper && readable && (group.k == 0 || group.k >= kernels.least_k)),
      .tiling = {}};
  const auto rows = static_cast<int>(group.m);
  const int other_width = kernels.hopper || kernels.widest > kPortableGroupTileN ? kPortableGroupTileN : kernels.widest;
  const int portable_step_k = (group.a.type == DType::e2m1 ? 256 : 128) >> plan.b.element_bytes / 2;
  plan.tiling = {.m = static_cast<int>(group.n),
                 .n = rows,
                 .steps = ceil_div_by_power(static_cast<int>(group.k), plan.hopper ? kernels.step_k : portable_step_k),
                 .tile_m = kGroupTileM,
                 .tile_n = !plan.hopper
                               ? other_width
                               : (weights_as_b ? kernels.widest : group_tile_width(rows, plan.b.major, kernels.widest)),
                 .cluster = {plan.hopper ? kernels.cluster : 1, 1},
                 .across = true};
  return plan;
}

/// What the set-up kernel's compiler may know of a product. Every product waits for that kernel, whose time is that of
/// one warp's instructions.
enum class GroupForm : std::uint8_t {
  any,
  rows,          // Offsets split the rows.
  experts,       // Those rows, the weights and the output are all contiguous along K or N, and TMA reads them.
  experts_as_b,  // The same, with GroupKernels::weights_as_b.
  gradients,     // Offsets split K, every operand is contiguous along M or N, and TMA reads all groups.
};

constexpr GroupForm form_of(const Problem& problem, GroupKernels kernels) {
  const Operand& d = problem.output.d;
  if (problem.groups.grouping == Grouping::split_k) {
    const bool across_k =
        problem.a.row_stride == 1 && problem.a.col_stride > 1 && problem.b.col_stride == 1 && problem.b.row_stride > 1;
    const bool by_rows = d.col_stride == 1 && d.row_stride > 0 && d.row_stride % 4 == 0;
    const bool usual = kernels.takes_all && !kernels.gathers_k && !problem.quantized() && problem.groups.alphas == 0;
    return across_k && by_rows && usual ? GroupForm::gradients : GroupForm::any;
  }
  if (problem.groups.grouping != Grouping::split_m) return GroupForm::any;
  const bool contiguous = problem.a.col_stride == 1 && problem.b.row_stride == 1 && d.col_stride == 1;
  const bool simple = !problem.output.c.present() && problem.groups.alphas == 0 && problem.a.type != DType::f32 &&
                      !is_4_bit(problem.a.type) && problem.groups.splits == 1;
  if (!kernels.takes_all || !contiguous || !simple || problem.n <= 1 || d.row_stride <= 0) return GroupForm::rows;
  return kernels.weights_as_b ? GroupForm::experts_as_b : GroupForm::experts;
}

/// Whether every group is one that TMA can read, whatever the offsets or counts are. A device list never tells.
constexpr bool always_aligned(const Problem& problem) {
  const Grouping grouping = problem.groups.grouping;
  if (problem.groups.is_list()) return false;
  std::int64_t moves = 0;  // How far one step along the axis moves A and B.
  if (grouping == Grouping::split_m) moves = problem.a.row_stride;
  if (grouping == Grouping::split_n) moves = problem.b.col_stride;
  if (grouping == Grouping::split_k && !problem.groups.spread_k) moves = problem.a.col_stride | problem.b.row_stride;
  const DType moved = grouping == Grouping::split_n ? problem.b.type : problem.a.type;
  return tma_can_read(problem) && moves * size_of(moved) % 16 == 0;
}

}  // namespace plumb::detail
