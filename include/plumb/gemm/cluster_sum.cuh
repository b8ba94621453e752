// Adds up a tile whose K is split between a pair of blocks, with no trip to global memory. Each warp's rows belong to
// one block, and the same warp of the other block sends its sums there, straight from registers.
#pragma once

#include "plumb/gemm/hopper_config.hpp"
#include "plumb/tile/access.cuh"
#include "plumb/tile/ring.cuh"

namespace plumb::detail {

/// A block has one such tile and no other, so its epilogue's scratch is free to receive the sums. A wide tile's need
/// the stages instead, which are free only after the last step.
template <HopperConfig Config>
class ClusterSum {
  static constexpr int kWarpSums = 16 * Config.tile_n;
  static constexpr int kConsumerBarrier = 3;
  static constexpr bool kInStages = Config.sums_in_stages;
  static_assert(!kInStages || Config.tile_m == 128, "plumb: sums_in_stages needs two warpgroups");

 public:
  PLUMB_DEVICE ClusterSum(Mbarrier barriers, Scratch scratch, Scratch stages, int blocks)
      : arrived_(barriers), inbox_((kInStages ? stages : scratch).template as<float>()), paired_(blocks > 1) {}

  /// By a thread that then initialises the ring.
  PLUMB_DEVICE void initialise() const {
    if (Config.sums_in_pairs()) init_barrier(arrived_, Config.consumer_warps());
    if (kInStages) init_barrier(peer_is_free(), Config.consumer_warps());
  }

  [[nodiscard]] PLUMB_DEVICE bool wanted() const { return Config.sums_in_pairs() && paired_; }

  /// Every consumer warp calls it. True if this one now has the whole sums.
  [[nodiscard]] PLUMB_DEVICE bool add_up(Fragment<float, Config.tile_n / 2>& sums, int warp) const {
    // The warps of a wide tile's warpgroup may write their results together.
    const int owner = kInStages ? warp >> 2 : warp & 1, place = kInStages ? warp & 3 : warp >> 1;
    const bool owns = ptx::cluster_rank() == owner;
    // A wide tile's main loop has no registers for addresses that are worked out ahead.
    const int lane = kInStages ? ptx::opaque(ptx::lane_index()) : ptx::lane_index();
    const auto first = inbox_ + (place * Constant<kWarpSums>{} + lane * Constant<4>{});
    if (kInStages) __syncwarp();
    if (ptx::elect_one()) {
      arrive_expecting(arrived_, owns ? 4 * kWarpSums : 0);
      if (kInStages) arrive_at(peer_is_free(), ptx::cluster_rank() ^ 1);
    }
    if (owns) {
      wait_for_phase(arrived_, 0);
#pragma unroll
      for (int i = 0; i < Config.tile_n / 8; ++i) {
        const auto terms = load<4>(first + i * Constant<128>{});
#pragma unroll
        for (int j = 0; j < 4; ++j) sums.words[4 * i + j] += terms.words[j];
      }
    } else {
      if (kInStages) wait_for_phase(peer_is_free(), 0);
#pragma unroll
      for (int i = 0; i < Config.tile_n / 8; ++i)
        send(first + i * Constant<128>{}, sums.template run<4>(i), arrived_, owner);
    }
    // The scratch is the epilogue's again.
    if (!kInStages) ptx::named_barrier_sync(kConsumerBarrier, 32 * Config.consumer_warps());
    return owns;
  }

 private:
  [[nodiscard]] PLUMB_DEVICE Mbarrier peer_is_free() const { return arrived_ + 1; }

  Mbarrier arrived_;
  Ptr<float, Space::shared, 16> inbox_;
  bool paired_;
};

}  // namespace plumb::detail
