// The blocks that run together. Clusters run one after another.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <unordered_map>
#include <vector>

#include "machine/block.hpp"
#include "machine/gpu.hpp"
#include "machine/warp.hpp"

namespace plumb::sim {

/// A thread has seen these once it has waited for the grid before, and once it has acquired what another cluster
/// released. The second orders all of the earlier clusters' accesses.
inline constexpr Epoch kGridWait{0, 1, 1}, kOtherClusters{1, 1, 1};
inline constexpr std::uint32_t kFirstThreadAgent = 8;

/// Asynchronous work is over for whoever has seen one of these. A copy may end both at an mbarrier and in a wait.
struct Ticket {
  Epoch at_barrier, in_wait;
};

struct Mbarrier {
  Access initialisation;
  std::uint32_t agent = 0;
  std::int32_t expected = 0, pending = 0;
  std::int64_t bytes = 0;
  std::uint32_t phase = 0;  ///< How many are complete.
  Clock gathering, complete;
};

/// Data moves when an instruction is issued, which no kernel without a race can tell. Only the signal comes later.
struct Completion {
  Access start;
  std::function<void()> signal;
  const void* queue = nullptr;  ///< Completions of one queue keep their order.
};

/// A write to global memory, so that it can be undone.
struct Store {
  Access access;
  std::byte* address;
  std::uint32_t bytes;
  std::array<std::byte, kCellBytes> contents;
};

/// For each address in global memory, the origin of the first cluster of the grid that released there.
using Releasers = std::unordered_map<std::uint64_t, std::uint32_t>;

class Cluster {
 public:
  /// It is the last of the GPU's origins. A replay checks nothing, and starts with other bytes in its memories.
  Cluster(Gpu& owner, Releasers& released_by_grid, bool is_replay);

  /// The block that a shared address is in.
  Block& block_at(std::uint32_t address);

  std::uint32_t new_ticket(Ticket ticket = {});
  [[nodiscard]] Access access_by(const Warp& warp, Lanes lanes, std::uint8_t use = 0) const {
    return {.epoch = warp.clock.now(lanes), .pc = warp.pc, .origin = origin, .use = use};
  }

  /// Whether whoever has this clock knows that an access of this cluster is over. `self` is what it did itself.
  [[nodiscard]] bool is_over(const Access& access, const Clock& clock, Epoch self = {}) const {
    const auto has_seen = [&](Epoch epoch) {
      if (epoch.agent == self.agent) epoch.lanes &= ~self.lanes;
      return epoch.time != 0 && clock.has_seen(epoch);
    };
    if ((access.use & kTicketed) == 0) return has_seen(access.epoch);
    const Ticket& ticket = tickets[access.epoch.time];
    return has_seen(ticket.at_barrier) || has_seen(ticket.in_wait);
  }

  void report(Fault fault, const std::string& what, const Access& access, const Access* earlier = nullptr) const;

  void exit(Warp& warp, Lanes lanes);

  /// Ends the cluster barrier's phase, if all have come.
  void settle_barrier();

  Gpu& gpu;
  const std::uint32_t origin;
  const Grid& grid;
  Program& program;
  const bool replays;

  std::vector<Block> blocks;
  std::deque<Warp> warps;
  std::uint32_t live_warps = 0;
  std::uint32_t agents = 0;
  std::uint64_t instructions = 0;

  std::vector<Ticket> tickets{1};
  std::deque<Mbarrier> mbarriers;
  std::vector<Completion> completions;
  struct {
    std::uint32_t phase = 0;
    Clock gathering, complete;
  } barrier;

  std::unordered_map<std::uint64_t, Clock> released;  ///< By atomics and strong stores, at each address.
  Releasers& released_in_grid;
  std::vector<Store> stores;
  std::vector<Access> unwritten_reads;          ///< One for each statement.
  std::vector<std::uint64_t> unwritten_global;  ///< The bytes of global memory among them.

 private:
  void set_presets(Warp& warp) const;
  void finish(Block& block) const;
};

}  // namespace plumb::sim
