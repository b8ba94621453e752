#include "cpu/grouped.hpp"

#include <algorithm>
#include <vector>

#include "cpu/elements.hpp"
#include "cpu/matmul.hpp"
#include "cpu/offsets.hpp"
#include "cpu/quantize.hpp"
#include "problem/refuse.hpp"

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

Parts read_list(const Problem& problem) {
  Parts parts;
  for (int index = 0; index < problem.batch; ++index) {
    const Problem group = host_group(problem, index);
    if (runnable(group)) {
      parts.add(group);
    } else if (problem.groups.status == 0) {
      refuse("group ", index, " has an extent that is negative or past the limits, or a null or misaligned pointer");
    } else {
      parts.status |= PLUMB_GROUP_SKIPPED;
    }
  }
  return parts;
}

/// Whether both operands were quantised with this end for the group, as far as the caller has told.
bool quantized_alike(const Problem& problem, int index, std::int64_t given) {
  for (const Offsets& own : problem.groups.quantized_with) {
    const std::int64_t end = index < own.count ? read_index(own.address, own.index_bytes, index) : given;
    if (end == given) continue;
    if (problem.groups.status != 0) return false;
    refuse("offset ", index, " is ", given, ", but ", &own == problem.groups.quantized_with ? "a" : "b",
           " was quantised with ", end, "; blocks of scales restart with each group, so the offsets must be the same");
  }
  return true;
}

Parts read_sizes(const Problem& problem) {
  if (problem.groups.status == 0 && problem.groups.has_offsets())
    require_valid_offsets({problem.groups.data, problem.batch, problem.groups.index_bytes}, problem.axis());
  Parts parts;
  const auto count = static_cast<int>(problem.batch);
  int begin = 0;
  for (int index = 0; index < count; ++index) {
    const std::int64_t given = read_index(problem.groups.data, problem.groups.index_bytes, index);
    const int end = std::max(problem.clamp(given), begin);
    if (end != given && problem.groups.status == 0)
      refuse("count ", index, " is ", given, "; it must be from 0 to the ", problem.axis(), " rows that a group has");
    if (end != given) parts.status |= PLUMB_SIZES_CLAMPED;
    if (!quantized_alike(problem, index, given)) parts.status |= PLUMB_OFFSETS_DIFFER;
    parts.add(group_of(problem, index, begin, end));
    if (problem.groups.has_offsets()) begin = end;
  }
  if (problem.groups.has_tail()) parts.add(group_of(problem, count, begin, static_cast<int>(problem.axis())));
  return parts;
}

}  // namespace

void grouped_mm(Problem problem) {
  const auto copy = quantize_plain_operand(problem);
  const Parts parts = problem.groups.is_list() ? read_list(problem) : read_sizes(problem);
  matmul(parts.groups, threads_for(parts.groups));
  if (problem.groups.status != 0) write(problem.groups.status, parts.status);
}

}  // namespace plumb::detail::cpu
