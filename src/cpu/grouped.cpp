#include "cpu/grouped.hpp"

#include <algorithm>
#include <vector>

#include "cpu/elements.hpp"
#include "cpu/matmul.hpp"
#include "cpu/offsets.hpp"
#include "cpu/quantize.hpp"
#include "plan/refuse.hpp"

namespace plumb::detail::cpu {
namespace {

/// The groups that have an output, and what was wrong with their description.
struct Parts {
  std::vector<Problem> groups;
  std::int32_t status = 0;

  void add(const Problem& group) {
    if (!group.empty()) groups.push_back(group);
  }
};

Parts read_list(const GroupedProblem& problem) {
  Parts parts;
  for (int index = 0; index < problem.whole.batch; ++index) {
    const Problem group = host_group(problem, index);
    if (runnable(group)) {
      parts.add(group);
    } else if (problem.status == 0) {
      refuse("group ", index, " has an extent that is negative or past the limits, or a null or misaligned pointer");
    } else {
      parts.status |= PLUMB_GROUP_SKIPPED;
    }
  }
  return parts;
}

/// Whether both operands were quantised with this end for the group, as far as the caller has told.
bool quantized_alike(const GroupedProblem& problem, int index, std::int64_t given) {
  for (const Offsets& own : problem.quantized_with) {
    const std::int64_t end = index < own.count ? read_index(own.address, own.index_bytes, index) : given;
    if (end == given) continue;
    if (problem.status != 0) return false;
    refuse("offset ", index, " is ", given, ", but ", &own == problem.quantized_with ? "a" : "b",
           " was quantised with ", end, "; blocks of scales restart with each group, so the offsets must be the same");
  }
  return true;
}

Parts read_sizes(const GroupedProblem& problem) {
  if (problem.status == 0 && problem.has_offsets())
    require_valid_offsets({problem.data, problem.whole.batch, problem.index_bytes}, problem.axis());
  Parts parts;
  const auto count = static_cast<int>(problem.whole.batch);
  int begin = 0;
  for (int index = 0; index < count; ++index) {
    const std::int64_t given = read_index(problem.data, problem.index_bytes, index);
    const int end = std::max(problem.clamp(given), begin);
    if (end != given && problem.status == 0)
      refuse("count ", index, " is ", given, "; it must be from 0 to the ", problem.axis(), " rows that a group has");
    if (end != given) parts.status |= PLUMB_SIZES_CLAMPED;
    if (!quantized_alike(problem, index, given)) parts.status |= PLUMB_OFFSETS_DIFFER;
    parts.add(problem.group(index, begin, end));
    if (problem.has_offsets()) begin = end;
  }
  if (problem.has_tail()) parts.add(problem.group(count, begin, static_cast<int>(problem.axis())));
  return parts;
}

}  // namespace

void grouped_mm(GroupedProblem problem) {
  const Offsets k_split{problem.data, problem.whole.batch, problem.index_bytes};
  const auto copy = quantize_plain_operand(problem.whole, problem.grouping == Grouping::split_k ? k_split : Offsets{});
  const Parts parts = problem.is_list() ? read_list(problem) : read_sizes(problem);
  matmul(parts.groups, threads_for(parts.groups));
  if (problem.status != 0) write(problem.status, parts.status);
}

}  // namespace plumb::detail::cpu
