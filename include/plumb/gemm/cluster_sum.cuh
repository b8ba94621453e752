// Adds up a tile whose K is split between a pair of blocks, with no trip to global memory. Warp w's rows belong to
// block w % 2, and the same warp of the other block sends its sums there, straight from registers.
#pragma once

#include "plumb/gemm/hopper_config.hpp"
#include "plumb/tile/access.cuh"
#include "plumb/tile/ring.cuh"

namespace plumb::detail {

/// A block has one such tile and no other, so its epilogue's scratch is free to receive the sums.
template <HopperConfig Config>
class ClusterSum {
  static constexpr int kWarpSums = 16 * Config.tile_n;
  static constexpr int kConsumerBarrier = 3;

 public:
  PLUMB_DEVICE ClusterSum(Mbarrier arrived, Scratch scratch, int blocks)
      : arrived_(arrived), inbox_(scratch.as<float>()), paired_(blocks > 1) {}

  /// By a thread that then initialises the ring.
  PLUMB_DEVICE void initialise() const {
    if (Config.sums_in_pairs()) init_barrier(arrived_, Config.consumer_warps());
  }

  [[nodiscard]] PLUMB_DEVICE bool wanted() const { return Config.sums_in_pairs() && paired_; }

  /// Every consumer warp calls it. True if this one now has the whole sums.
  [[nodiscard]] PLUMB_DEVICE bool add_up(Fragment<float, Config.tile_n / 2>& sums, int warp) const {
    const int owner = warp & 1;
    const bool owns = ptx::cluster_rank() == owner;
    const auto first = inbox_ + ((warp >> 1) * Constant<kWarpSums>{} + ptx::lane_index() * Constant<4>{});
    if (ptx::elect_one()) arrive_expecting(arrived_, owns ? 4 * kWarpSums : 0);
    if (owns) {
      wait_for_phase(arrived_, 0);
#pragma unroll
      for (int i = 0; i < Config.tile_n / 8; ++i) {
        const auto terms = load<4>(first + i * Constant<128>{});
#pragma unroll
        for (int j = 0; j < 4; ++j) sums.words[4 * i + j] += terms.words[j];
      }
    } else {
#pragma unroll
      for (int i = 0; i < Config.tile_n / 8; ++i)
        send(first + i * Constant<128>{}, sums.template run<4>(i), arrived_, owner);
    }
    ptx::named_barrier_sync(kConsumerBarrier, 32 * Config.consumer_warps());  // The scratch is the epilogue's again.
    return owns;
  }

 private:
  Mbarrier arrived_;
  Ptr<float, Space::shared, 16> inbox_;
  bool paired_;
};

}  // namespace plumb::detail
