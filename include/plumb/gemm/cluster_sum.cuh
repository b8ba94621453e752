// Adds up a tile whose K is split among the blocks of a cluster, with no trip to global memory. Warp w's rows belong to
// block w % blocks, and the same warp of each other block sends its sums there, straight from registers.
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
      : arrived_(arrived), inbox_(scratch.as<float>()), blocks_(blocks) {}

  /// By a thread that then initialises the ring.
  PLUMB_DEVICE void initialise() const {
    if (Config.sums_over(2)) init_barrier(arrived_, Config.consumer_warps());
  }

  [[nodiscard]] PLUMB_DEVICE bool wanted() const { return Config.sums_over(2) && blocks_ > 1; }

  /// Every consumer warp calls it. True if this one now has the whole sums.
  [[nodiscard]] PLUMB_DEVICE bool add_up(Fragment<float, Config.tile_n / 2>& sums, int warp) const {
    int turn = 0;  // warp / blocks, without a division's latency.
#pragma unroll
    for (int i = 1; i < Config.consumer_warps() / 2; ++i) turn += warp >= i * blocks_ ? 1 : 0;
    const int owner = warp - turn * blocks_, rank = ptx::cluster_rank();
    const auto first = inbox_ + (turn * (blocks_ - 1) * Constant<kWarpSums>{} + ptx::lane_index() * Constant<4>{});
    if (ptx::elect_one()) arrive_expecting(arrived_, rank == owner ? (blocks_ - 1) * 4 * kWarpSums : 0);
    if (rank != owner) {
      const auto to = first + (rank - (rank > owner ? 1 : 0)) * Constant<kWarpSums>{};
#pragma unroll
      for (int i = 0; i < Config.tile_n / 8; ++i)
        send(to + i * Constant<128>{}, sums.template run<4>(i), arrived_, owner);
    } else {
      wait_for_phase(arrived_, 0);
#pragma unroll 1
      for (int other = 0; other < blocks_ - 1; ++other) {
#pragma unroll
        for (int i = 0; i < Config.tile_n / 8; ++i) {
          const auto terms = load<4>(first + (other * Constant<kWarpSums>{} + i * Constant<128>{}));
#pragma unroll
          for (int j = 0; j < 4; ++j) sums.words[4 * i + j] += terms.words[j];
        }
      }
    }
    ptx::named_barrier_sync(kConsumerBarrier, 32 * Config.consumer_warps());  // The scratch is the epilogue's again.
    return rank == owner;
  }

 private:
  Mbarrier arrived_;
  Ptr<float, Space::shared, 16> inbox_;
  int blocks_;
};

}  // namespace plumb::detail
