#pragma once

#include <algorithm>

#include "machine/cluster.hpp"

namespace plumb::sim {

/// One thread waits until no more than its latest `in_flight` committed groups are unfinished.
inline void wait_for_groups(Warp& warp, int lane, CopyGroups& groups, std::uint64_t in_flight) {
  const auto later = std::ranges::find_if(
      groups.unfinished, [&](const CopyGroups::Copy& copy) { return copy.group + in_flight >= groups.committed; });
  for (auto copy = groups.unfinished.begin(); copy != later; ++copy) {
    warp.cluster.tickets[copy->ticket].in_wait = warp.clock.now(lane_bit(lane));
  }
  groups.unfinished.erase(groups.unfinished.begin(), later);
}

}  // namespace plumb::sim
