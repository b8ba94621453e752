// The description of one grouped test problem.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "rig/case.hpp"

namespace plumb::rig {

using Sizes = std::vector<std::int64_t>;

inline constexpr std::array kGroupings{PLUMB_SPLIT_M, PLUMB_SPLIT_N, PLUMB_SPLIT_K,
                                       PLUMB_MASKED,  PLUMB_LIST,    PLUMB_HOST_LIST};
const char* name_of(plumb_grouping grouping);

struct GroupedCase {
  plumb_grouping grouping = PLUMB_SPLIT_M;
  Sizes sizes;            // Each group's M; or its N or K, where those are split.
  Case base;              // Everything else. The extent that `sizes` gives, and the batch, are ignored.
  std::int64_t tail = 0;  // Unused length after the last group, or after the largest masked one. It holds POISON.
  int index_bytes = 4;
  bool has_status = true;
  bool odd_groups_hold_nan = false;

  /// For a list: alters one group's extents, storage, scalars, and whether it has a C or a bias.
  std::function<void(int, Case&)> vary;

  Sizes bad_indices;  // Offsets or counts to pass instead, which must be clamped to `sizes`.
  /// For a list: may alter one entry, and then returns true. That group must be skipped.
  std::function<bool(int, plumb_group&)> spoil;

  [[nodiscard]] bool is_list() const { return grouping >= PLUMB_LIST; }
};

/// Groups whose D, or whose sum if K is split, has each size along one side and `other` along the other. `depth` is
/// the remaining extent.
GroupedCase grouped(plumb_grouping grouping, Sizes sizes, std::int64_t other, std::int64_t depth);

/// Every line of every operand starts on a multiple of 16 bytes, however long it is.
Case with_aligned_lines(Case problem);

/// `count` sizes up to `largest`, a quarter of them zero.
Sizes random_sizes(Dice& dice, std::int64_t count, std::int64_t largest);

/// Random sizes, of about `work` multiply-adds at most, and random everything else. Each group of a list differs.
GroupedCase random_grouped_case(Dice& dice, plumb_grouping grouping, Oddness oddness, double work);

/// One small problem for each grouping that the fastest kernel can take whole, and one with odd groups too.
std::vector<GroupedCase> two_cases_per_grouping();

}  // namespace plumb::rig
