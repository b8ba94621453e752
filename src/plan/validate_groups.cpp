// What the host can see of a grouped call.
#include <algorithm>
#include <span>
#include <vector>

#include "plan/checks.hpp"
#include "plan/refuse.hpp"
#include "plan/validate.hpp"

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
  struct Rule {
    const char* name;
    bool a, b, d;  // Whether each group has its own matrix.
  };
  constexpr std::array<Rule, 4> kRules{{{"PLUMB_SPLIT_M", false, true, false},
                                        {"PLUMB_SPLIT_N", true, false, false},
                                        {"PLUMB_SPLIT_K", false, false, true},
                                        {"PLUMB_MASKED", true, true, true}}};
  const Rule& rule = kRules[groups.grouping - PLUMB_SPLIT_M];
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
}

void check_formats(const plumb_matmul_args& args, const GroupedProblem& problem) {
  const Format a = checked_format(kNamesOfA, args.a, args.a_scaling);
  const Format b = checked_format(kNamesOfB, args.b, args.b_scaling);
  if ((is_fp4(a) || is_fp4(b)) && (problem.is_list() || problem.grouping == Grouping::split_k)) {
    refuse(is_fp4(a) ? "a is " : "b is ", name_of(is_fp4(a) ? a : b), "; FP4 operands cannot be used ",
           problem.is_list() ? "in a list" : "with PLUMB_SPLIT_K",
           ", only with PLUMB_SPLIT_M, PLUMB_SPLIT_N and PLUMB_MASKED");
  }
  if (problem.is_list() && is_fp8(a) != is_fp8(b)) {
    refuse("a is ", name_of(a), " and b is ", name_of(b), "; in a list both must be FP8, or neither");
  }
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

GroupedProblem to_grouped(const plumb_matmul_args& args, const plumb_groups& groups) {
  check_groups(groups);
  GroupedProblem problem{.grouping = static_cast<Grouping>(groups.grouping),
                         .data = reinterpret_cast<std::uintptr_t>(groups.data),
                         .status = reinterpret_cast<std::uintptr_t>(groups.status),
                         .quantized_with = {quantized_with("a", groups, groups.a_offsets, groups.a_index_bytes),
                                            quantized_with("b", groups, groups.b_offsets, groups.b_index_bytes)}};
  check_formats(args, problem);
  if (problem.is_list()) {
    problem.whole = list_types(args, groups.count);
    if (problem.whole.quantized()) problem.scales = reinterpret_cast<std::uintptr_t>(groups.scales);
  } else {
    check_batches(args, groups);
    check_limits(args);
    problem.whole = to_problem(args, groups.count, "the number of groups",
                               problem.grouping == Grouping::split_k ? groups.count : kUnsplit);
    problem.index_bytes = groups.index_bytes;
  }
  return problem;
}

// ---- Memory

/// The memory that a call uses besides its operands.
class Extras {
 public:
  Extras(const plumb_groups& groups, const GroupedProblem& problem, const void* workspace, std::size_t workspace_bytes)
      : data_(array_region("groups.data", groups.data,
                           groups.count * (problem.is_list() ? int{sizeof(plumb_group)} : groups.index_bytes),
                           problem.is_list() ? alignof(plumb_group) : groups.index_bytes)),
        scales_(array_region(
            "groups.scales", groups.scales,
            problem.is_list() && problem.whole.quantized() ? groups.count * int{sizeof(plumb_group_scales)} : 0,
            alignof(plumb_group_scales))),
        a_offsets_(offsets_region("groups.a_offsets", problem.quantized_with[0])),
        b_offsets_(offsets_region("groups.b_offsets", problem.quantized_with[1])),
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

/// Puts the group's number in front of any refusal.
template <typename Check>
void in_group(std::size_t index, const Check& check) {
  try {
    check();
  } catch (const Error& error) {
    refuse("group ", index, ": ", error.what());
  }
}

/// The groups' outputs by address, so that an operand meets only those near it.
class Outputs {
 public:
  explicit Outputs(std::span<const Regions> groups) {
    for (std::size_t index = 0; index < groups.size(); ++index) {
      const Region& d = groups[index].d;
      if (d.bytes.element_bytes != 0) sorted_.push_back({d.bytes.lowest, end_of(d), index, &d});
    }
    std::ranges::sort(sorted_, {}, &Entry::begin);
    for (std::size_t i = 1; i < sorted_.size(); ++i)
      sorted_[i].reach = std::max(sorted_[i].reach, sorted_[i - 1].reach);
  }

  void require_others_apart(std::size_t group, const Region& operand) const {
    if (operand.bytes.element_bytes == 0) return;
    auto near = std::make_reverse_iterator(std::ranges::lower_bound(sorted_, end_of(operand), {}, &Entry::begin));
    for (int tried = 0; near != sorted_.rend() && near->reach > operand.bytes.lowest && tried < kNeighbours;
         ++near, ++tried) {
      if (near->group == group || overlap(near->d->bytes, operand.bytes) != Overlap::yes) continue;
      refuse("group ", near->group, ": d at ", near->d->data, " overlaps ", operand.name, " of group ", group, " at ",
             operand.data, "; groups run in no order, so an output must share no memory with another group");
    }
  }

 private:
  // Column slices of one matrix all span the same addresses. Comparing every pair would take quadratic time.
  static constexpr int kNeighbours = 32;

  struct Entry {
    std::uintptr_t begin;
    std::uintptr_t reach;  // The highest end of this output and those before it.
    std::size_t group;
    const Region* d;
  };
  static std::uintptr_t end_of(const Region& region) { return region.bytes.lowest + region.bytes.span(); }

  std::vector<Entry> sorted_;
};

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
  const Outputs outputs(groups);
  for (std::size_t index = 0; index < groups.size(); ++index) {
    outputs.require_others_apart(index, groups[index].d);
    outputs.require_others_apart(index, groups[index].c);
    for (const Region& input : groups[index].inputs) outputs.require_others_apart(index, input);
  }
}

}  // namespace

GroupedProblem validate_query(const plumb_matmul_args* args, const plumb_groups* groups) {
  const plumb_matmul_args given = read_args(args);
  GroupedProblem problem = to_grouped(given, read_groups(groups));
  // An explanation may read a host list. One that is not there yet is as unknown as one on the device.
  const bool missing = problem.data == 0 || (problem.whole.quantized() && problem.scales == 0);
  if (problem.grouping == Grouping::host_list && missing) problem.grouping = Grouping::list;
  return problem;
}

GroupedProblem validate_call(const plumb_matmul_args* args, const plumb_groups* groups, const void* workspace,
                             std::size_t workspace_bytes, void (*require_readable)(const GroupedProblem&)) {
  const plumb_matmul_args given = read_args(args);
  const plumb_groups division = read_groups(groups);
  const GroupedProblem problem = to_grouped(given, division);
  const Extras extras(division, problem, workspace, workspace_bytes);
  if (!problem.is_list()) extras.require_apart_from(Regions(given, problem.whole));
  if (problem.grouping == Grouping::host_list) {
    require_readable(problem);
    check_entries(given, division, extras);
  }
  return problem;
}

}  // namespace plumb::detail
