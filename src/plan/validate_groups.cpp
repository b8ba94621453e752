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

void check_groups(const plumb_groups& groups) {
  if (groups.grouping < PLUMB_SPLIT_M || groups.grouping > PLUMB_HOST_LIST) {
    refuse("groups.grouping is ", groups.grouping, "; it must be a plumb_grouping, from 1 to ", int{PLUMB_HOST_LIST});
  }
  if (groups.count < 0 || groups.count > kGroupLimit) {
    refuse("groups.count is ", groups.count, "; it must be from 0 to 2^30");
  }
  if (groups.grouping < PLUMB_LIST && groups.index_bytes != 4 && groups.index_bytes != 8) {
    refuse("groups.index_bytes is ", groups.index_bytes, "; an offset or a count must have 4 or 8 bytes");
  }
}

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

/// One group of a list as a dense call, which takes its types and options from the list's.
plumb_matmul_args as_dense(plumb_matmul_args args, const plumb_group& entry) {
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

GroupedProblem to_grouped(const plumb_matmul_args& args, const plumb_groups& groups) {
  check_groups(groups);
  GroupedProblem problem{.grouping = static_cast<Grouping>(groups.grouping),
                         .data = reinterpret_cast<std::uintptr_t>(groups.data),
                         .status = reinterpret_cast<std::uintptr_t>(groups.status)};
  if (problem.is_list()) {
    problem.whole = list_types(args, groups.count);
  } else {
    check_batches(args, groups);
    check_limits(args);
    problem.whole = to_problem(args, groups.count, "the number of groups");
    problem.index_bytes = groups.index_bytes;
  }
  return problem;
}

// ---- Memory

Region array_region(const char* name, const void* data, std::int64_t bytes, std::size_t alignment) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (bytes == 0) return {name, data, {}};
  if (data == nullptr) refuse(name, " is null; it must point to ", bytes, " bytes");
  if (address % alignment != 0) refuse(name, " is at ", data, "; its address must be a multiple of ", alignment);
  if (address + bytes < address) refuse(name, " at ", data, " must lie within the address space");
  return {name, data, {address, bytes}};
}

/// The memory that a call uses besides its operands.
class Extras {
 public:
  Extras(const plumb_groups& groups, bool is_list, const void* workspace, std::size_t workspace_bytes)
      : data_(array_region("groups.data", groups.data,
                           groups.count * (is_list ? int{sizeof(plumb_group)} : groups.index_bytes),
                           is_list ? alignof(plumb_group) : groups.index_bytes)),
        status_(array_region("groups.status", groups.status, groups.status != nullptr ? 4 : 0, 4)),
        workspace_(workspace_region(workspace, workspace_bytes)) {
    require_apart(status_, data_, kStatusRule);
    require_apart(status_, workspace_, kStatusRule);
    require_apart(workspace_, data_, "the workspace must share no memory with the groups");
  }

  void require_apart_from(const Regions& operands) const {
    require_apart(operands.d, data_, "the output must share no memory with the groups");
    require_apart(status_, operands, kStatusRule);
    require_apart(workspace_, operands, kWorkspaceRule);
  }

 private:
  static constexpr const char* kStatusRule = "the status word must share no memory with another argument";
  Region data_, status_, workspace_;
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

void check_entries(const plumb_matmul_args& args, std::span<const plumb_group> entries, const Extras& extras) {
  std::vector<Regions> groups;
  groups.reserve(entries.size());
  for (const plumb_group& entry : entries) {
    in_group(groups.size(), [&] {
      plumb_matmul_args dense = as_dense(args, entry);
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
  if (problem.grouping == Grouping::host_list && problem.data == 0) problem.grouping = Grouping::list;
  return problem;
}

GroupedProblem validate_call(const plumb_matmul_args* args, const plumb_groups* groups, const void* workspace,
                             std::size_t workspace_bytes) {
  const plumb_matmul_args given = read_args(args);
  const plumb_groups division = read_groups(groups);
  const GroupedProblem problem = to_grouped(given, division);
  const Extras extras(division, problem.is_list(), workspace, workspace_bytes);
  if (!problem.is_list()) extras.require_apart_from(Regions(given, problem.whole));
  if (problem.grouping == Grouping::host_list) {
    check_entries(given, {static_cast<const plumb_group*>(division.data), static_cast<std::size_t>(division.count)},
                  extras);
  }
  return problem;
}

}  // namespace plumb::detail
