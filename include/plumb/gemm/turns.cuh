// Two warpgroups that end a tile together leave the tensor cores idle while they finish it. So near its end the second
// stands back, and multiplies its last steps during the first one's epilogue. The first then starts the next tile
// during the second one's.
#pragma once

#include "plumb/gemm/hopper_config.hpp"
#include "plumb/tile/team.cuh"

namespace plumb::detail {

/// `Wanted` by a main loop in which no warpgroup waits for the other.
template <HopperConfig Config, bool Wanted>
class Turns {
 public:
  /// `lead` is how many steps the second warpgroup leaves for later: fewer than the stages, or 0.
  PLUMB_DEVICE Turns(int lead, int warp) : lead_(lead), second_(warp >= 4) {}

  /// The step before which this warp must wait(), or -1.
  [[nodiscard]] PLUMB_DEVICE int pause(int steps) const { return second_ && taken(steps) ? steps - lead_ : -1; }

  PLUMB_DEVICE static void wait() { both().sync(); }

  /// After a tile's last step has been issued.
  PLUMB_DEVICE void pass(int steps) const {
    if (!second_ && taken(steps)) both().arrive();
  }

 private:
  PLUMB_DEVICE static Team both() { return {.warps = 8, .barrier = 4}; }

  /// A tile that the ring cannot hold beside the waiting warpgroup's stages keeps the first from passing twice.
  [[nodiscard]] PLUMB_DEVICE bool taken(int steps) const {
    return Wanted && Config.tile_m == 128 && Config.tile_n >= 128 && lead_ > 0 && steps > lead_ &&
           steps + lead_ > Config.stages;
  }

  int lead_;
  bool second_;
};

}  // namespace plumb::detail
