// The shape of a Hopper kernel and its shared memory, in plain C++ for the host's sake.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plumb/core/arena.hpp"
#include "plumb/core/tiling.hpp"

namespace plumb {

/// The shared memory that each consumer warp lends its epilogue, unless its kernel says otherwise.
inline constexpr int kScratchBytes = 4224;
using Scratch = Ptr<std::byte, Space::shared, 16>;

struct HopperConfig {
  int tile_m;  ///< 64 for each consumer warpgroup.
  int tile_n;  ///< A multiple of 16, up to 256. An N-contiguous B needs a multiple of 64.
  int stages;
  int scratch_bytes = kScratchBytes;
  int producer_registers = 40;  ///< Or 56, or 72. The consumers of a wide tile get the rest.
  int accumulators = 1;         ///< The sets that a consumer holds, each as wide as the tile.
  int spare_bytes = 0;          ///< Shared memory after the stages, for the main loop's own use.
  int blocks_per_sm = 1;        ///< With 2, a block has half the shared memory and half the registers.
  bool sums_in_stages = false;  ///< A pair of blocks that split K add up there, which suits a tile of any width.

  static constexpr int kTileK = 64;

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int consumer_warps() const { return tile_m / 16; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int threads() const { return 32 * consumer_warps() + 128; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool sums_in_pairs() const {
    return plumb::sums_in_pairs(tile_m, tile_n, scratch_bytes, sums_in_stages);
  }
};

namespace detail {

struct HopperSharedPlan {
  Arena<1024> arena;
  Slot<std::byte, 1024> stages;
  Slot<std::byte, 16> scratch;
  Slot<std::byte, 16> scheduler;
  Slot<std::uint64_t, 8> barriers, cluster_sum;

  PLUMB_HOST_DEVICE constexpr HopperSharedPlan(HopperConfig config, int stage_bytes, int scheduler_bytes)
      : stages(arena.add<std::byte, 1024>(config.stages * stage_bytes + config.spare_bytes)),
        scratch(arena.add<std::byte, 16>(config.consumer_warps() * config.scratch_bytes)),
        scheduler(arena.add<std::byte, 16>(scheduler_bytes)),
        barriers(arena.add<std::uint64_t>(2 * config.stages)),
        cluster_sum(arena.add<std::uint64_t>(config.sums_in_stages ? 2 : 1)) {}
};

}  // namespace detail
}  // namespace plumb
