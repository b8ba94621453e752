// What the host can see of a grouped call.
#include <algorithm>
#include <span>
#include <vector>

#include "api/checks.hpp"
#include "api/validate.hpp"

namespace plumb::detail {
namespace {

// ---- Shapes

void check_limits(const plumb_matmul_args& args) {
  for (const auto& [name, matrix] : {std::pair{"a", &args.a}, {"b", &args.b}}) {
    if (std::max(matrix->rows, matrix->cols) <= kGroupLimit) continue;
    refuse(name, " has shape ", Shape{*matrix}, "; in a grouped product M, N and K may be at most 2^30");
  }
  if (args.a.rows > 0 && args.b.cols > 0 && args.a.rows * args.b.cols >= kGroupLimit << 10) {
    refuse("d has shape ", Shape{args.d}, "; in a grouped product M times N must be below 2^40");
  }
}

void check_batches(const plumb_matmul_args& args, const plumb_groups& groups) {
  const GroupingRow& rule = kGroupings[groups.grouping];
  const auto check = [&](const char* name, const plumb_matrix& matrix, bool per_group) {
    const std::int64_t batch = per_group ? groups.count : 1;
    if (!present(matrix) || matrix.batch == batch) return;
    refuse(name, " has shape ", Shape{matrix}, "; with ", rule.name, " its batch must be ",
           per_group ? "the number of groups, " : "", batch);
  };
  check("a", args.a, rule.a);
  check("b", args.b, rule.b);
  check("d", args.d, rule.d);
  if (args.c.batch != 1) check("c", args.c, rule.d);
  const bool splits_b = groups.grouping == PLUMB_SPLIT_N;
  if ((splits_b ? args.b_scaling : args.a_scaling).global_scale.rows == 2)
    refuse((splits_b ? kNamesOfB : kNamesOfA).global, " has a value for each half of the rows that ", rule.name,
           " divides");
}

void check_formats(const plumb_matmul_args& args, Grouping grouping) {
  const Format a = checked_format(kNamesOfA, args.a, args.a_scaling);
  const Format b = checked_format(kNamesOfB, args.b, args.b_scaling);
  const Set allowed = groupings_of(a, b);
  if (allowed == 0 || is_in(grouping, allowed)) return;  // The first is refused as in a dense call.
  refuse("a is ", row_of(a).name, " and b is ", row_of(b).name, "; these cannot be multiplied with ",
         row_of(grouping).name, ", only with ", Names{kGroupings, allowed & ~set_of(Grouping::none)});
}

void describe_scales(plumb_scaling& scaling, const void* data, std::int64_t rows, std::int64_t k,
                     std::int64_t row_stride, std::int64_t col_stride) {
  const auto format = static_cast<Format>(scaling.format);
  const auto bounded = [](std::int64_t extent) { return std::min(extent, kGroupLimit); };  // More is refused later.
  scaling.scales = {
      data, scaling.scales.dtype, 1,         scale_rows(format, bounded(rows)), scale_cols(format, bounded(k)),
      0,    row_stride,           col_stride};
}

/// One group of a list as a dense call, which takes its types and options from the list's.
plumb_matmul_args as_dense(plumb_matmul_args args, const plumb_group& entry, const plumb_group_scales& own = {}) {
  if (is_quantized(args)) {
    describe_scales(args.a_scaling, own.a, entry.m, entry.k, own.a_row_stride, own.a_col_stride);
    describe_scales(args.b_scaling, own.b, entry.n, entry.k, own.b_row_stride, own.b_col_stride);
  }
  args.a = {entry.a, args.a.dtype, 1, entry.m, entry.k, 0, entry.a_row_stride, entry.a_col_stride};
  args.b = {entry.b, args.b.dtype, 1, entry.k, entry.n, 0, entry.b_row_stride, entry.b_col_stride};
  args.d = {entry.d, args.d.dtype, 1, entry.m, entry.n, 0, entry.d_row_stride, entry.d_col_stride};
  args.c = {entry.c, args.c.dtype, 1, entry.m, entry.n, 0, entry.c_row_stride, entry.c_col_stride};
  args.bias = {entry.bias, args.bias.dtype, 1, 1, entry.n, 0, 0, entry.bias_stride};
  if (!present(args.c)) args.c = {};
  if (!present(args.bias)) args.bias = {};
  args.alpha = entry.alpha;
  args.beta = entry.beta;
  return args;
}

Problem list_types(const plumb_matmul_args& args, std::int64_t count) {
  Problem whole = to_problem(as_dense(args, {.alpha = {.value = 1}}), 1);
  whole.batch = count;
  whole.output.c.type = static_cast<DType>(args.c.dtype);
  return whole;
}

Offsets quantized_with(const char* side, const plumb_groups& groups, const void* offsets, int index_bytes) {
  if (offsets == nullptr) return {};
  if (groups.grouping != PLUMB_SPLIT_K) refuse("groups.", side, "_offsets is set; it is only for PLUMB_SPLIT_K");
  if (index_bytes != 4 && index_bytes != 8)
    refuse("groups.", side, "_index_bytes is ", index_bytes, "; it must be 4 or 8");
  return {reinterpret_cast<std::uintptr_t>(offsets), groups.count, index_bytes};
}

Problem to_grouped(const plumb_matmul_args& args, const plumb_groups& groups) {
  check_groups(groups);
  Groups division{.grouping = static_cast<Grouping>(groups.grouping),
                  .data = reinterpret_cast<std::uintptr_t>(groups.data),
                  .status = reinterpret_cast<std::uintptr_t>(groups.status),
                  .quantized_with = {quantized_with("a", groups, groups.a_offsets, groups.a_index_bytes),
                                     quantized_with("b", groups, groups.b_offsets, groups.b_index_bytes)}};
  check_formats(args, division.grouping);
  if (!division.is_list()) {
    check_batches(args, groups);
    check_limits(args);
    division.index_bytes = groups.index_bytes;
  } else if (is_quantized(args)) {
    division.scales = reinterpret_cast<std::uintptr_t>(groups.scales);
  }
  const std::int64_t k_groups = division.grouping == Grouping::split_k ? groups.count : kUnsplit;
  Problem problem = division.is_list() ? list_types(args, groups.count)
                                       : to_problem(args, groups.count, "the number of groups", k_groups);
  problem.groups = division;
  return problem;
}

// ---- Memory

/// The memory that a call uses besides its operands.
class Extras {
 public:
  Extras(const plumb_groups& groups, const Problem& problem, const void* workspace, std::size_t workspace_bytes)
      : data_(array_region("groups.data", groups.data,
                           groups.count * (problem.groups.is_list() ? int{sizeof(plumb_group)} : groups.index_bytes),
                           problem.groups.is_list() ? alignof(plumb_group) : groups.index_bytes)),
        scales_(array_region(
            "groups.scales", groups.scales,
            problem.groups.is_list() && problem.quantized() ? groups.count * int{sizeof(plumb_group_scales)} : 0,
            alignof(plumb_group_scales))),
        a_offsets_(offsets_region("groups.a_offsets", problem.groups.quantized_with[0])),
        b_offsets_(offsets_region("groups.b_offsets", problem.groups.quantized_with[1])),
        status_(array_region("groups.status", groups.status, groups.status != nullptr ? 4 : 0, 4)),
        workspace_(workspace_region(workspace, workspace_bytes)) {
    require_apart(status_, workspace_, kStatusRule);
    for (const Region* array : {&data_, &scales_, &a_offsets_, &b_offsets_}) {
      require_apart(status_, *array, kStatusRule);
      require_apart(workspace_, *array, "the workspace must share no memory with the groups");
    }
  }

  void require_apart_from(const Regions& operands) const {
    for (const Region* array : {&data_, &scales_, &a_offsets_, &b_offsets_}) {
      require_apart(operands.d, *array, "the output must share no memory with the groups");
    }
    require_apart(status_, operands, kStatusRule);
    require_apart(workspace_, operands, kWorkspaceRule);
  }

 private:
  static constexpr const char* kStatusRule = "the status word must share no memory with another argument";
  Region data_, scales_, a_offsets_, b_offsets_, status_, workspace_;
};

// ---- Host lists

void check_entries(const plumb_matmul_args& args, const plumb_groups& list, const Extras& extras) {
  const std::span entries(static_cast<const plumb_group*>(list.data), static_cast<std::size_t>(list.count));
  std::vector<Regions> groups;
  groups.reserve(entries.size());
  for (const plumb_group& entry : entries) {
    in_group(groups.size(), [&] {
      plumb_matmul_args dense =
          as_dense(args, entry, is_quantized(args) ? list.scales[groups.size()] : plumb_group_scales{});
      if (entry.bias == nullptr) dense.bias = {};
      check_limits(dense);
      extras.require_apart_from(groups.emplace_back(dense, to_problem(dense, 1)));
    });
  }
  require_groups_apart(groups);
}

}  // namespace

Problem validate_query(const plumb_matmul_args* args, const plumb_groups* groups) {
  const plumb_matmul_args given = read_args(args);
  Problem problem = to_grouped(given, read_groups(groups));
  // An explanation may read a host list. One that is not there yet is as unknown as one on the device.
  const bool missing = problem.groups.data == 0 || (problem.quantized() && problem.groups.scales == 0);
  if (problem.groups.grouping == Grouping::host_list && missing) problem.groups.grouping = Grouping::list;
  return problem;
}

Problem validate_call(const plumb_matmul_args* args, const plumb_groups* groups, const void* workspace,
                      std::size_t workspace_bytes, void (*require_readable)(const Problem&)) {
  const plumb_matmul_args given = read_args(args);
  const plumb_groups division = read_groups(groups);
  const Problem problem = to_grouped(given, division);
  const Extras extras(division, problem, workspace, workspace_bytes);
  if (!problem.groups.is_list()) extras.require_apart_from(Regions(given, problem));
  if (problem.groups.grouping == Grouping::host_list) {
    require_readable(problem);
    check_entries(given, division, extras);
  }
  return problem;
}

}  // namespace plumb::detail
