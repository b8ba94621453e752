#pragma once

#include "kernels/grouped/epilogue.cuh"
#include "kernels/grouped/math.cuh"
#include "plumb/gemm/hopper_kernel.cuh"

namespace plumb::detail {

template <Family F, int TileN, int Stages>
auto GroupedInstance<F, TileN, Stages>::entry() -> Entry<Params> {
  constexpr HopperConfig kConfig{kGroupTileM, TileN, Stages, kSpec.scratch_bytes()};
  using ScaledMath =
      std::conditional_t<F == Family::fp8, GroupedFp8Math<kConfig>, GroupedFp4Math<kConfig, kSpec.tile_k()>>;
  using Math = std::conditional_t<kSpec.scaled(), ScaledMath, GroupedMath<kConfig>>;
  using Walk = GroupedWalk<typename Math::Queued>;
  return {hopper_gemm<Math, Walk, GroupedEpilogue<TileN, kConfig.scratch_bytes>>, kConfig.threads(),
          kHopperSharedBytes<Math, Walk>};
}

}  // namespace plumb::detail
