#pragma once

#include "kernels/grouped/epilogue.cuh"
#include "kernels/grouped/math.cuh"
#include "kernels/grouped/row_epilogue.cuh"
#include "plumb/gemm/hopper_kernel.cuh"

namespace plumb::detail {

template <Family F, int TileN, int Stages, bool MayGate>
auto GroupedInstance<F, TileN, Stages, MayGate>::entry() -> Entry<Params> {
  constexpr HopperConfig kConfig{kGroupTileM, TileN, Stages, kSpec.scratch_bytes()};
  using ScaledMath =
      std::conditional_t<F == Family::fp8, GroupedFp8Math<kConfig>, GroupedFp4Math<kConfig, kSpec.tile_k()>>;
  using Math = std::conditional_t<kSpec.scaled(), ScaledMath, GroupedMath<kConfig, MayGate>>;
  using Walk = GroupedWalk<typename Math::Queued>;
  using Epilogue = std::conditional_t<kSpec == kGroupedFp8, GroupedRowEpilogue<TileN, kConfig.scratch_bytes>,
                                      GroupedEpilogue<TileN, kConfig.scratch_bytes, MayGate>>;
  return {hopper_gemm<Math, Walk, Epilogue>, kConfig.threads(), kHopperSharedBytes<Math, Walk>};
}

}  // namespace plumb::detail
