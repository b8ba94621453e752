#include "machine/block.hpp"

#include "machine/warp.hpp"

namespace plumb::sim {

void Block::settle(NamedBarrier& barrier) const {
  using Reduction = NamedBarrier::Reduction;
  if (barrier.arrived == 0 || barrier.arrived < (barrier.wanted != 0 ? barrier.wanted : live_warps)) return;
  for (const auto& [warp, lanes, reduction, result] : barrier.waiters) {
    if (!barrier.clock.is_empty()) warp->clock.adopt(lanes, barrier.clock);
    if (reduction == Reduction::count) {
      for (const int lane : Each(lanes)) warp->set(result, lane, barrier.votes);
    } else if (reduction != Reduction::none) {
      const bool holds = reduction == Reduction::all ? barrier.votes == barrier.voters : barrier.votes > 0;
      warp->set_predicate(result, holds ? kAllLanes : 0, lanes);
    }
  }
  barrier = {.generation = barrier.generation + 1};
}

}  // namespace plumb::sim
