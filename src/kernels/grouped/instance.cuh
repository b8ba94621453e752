#pragma once

#include "kernels/grouped/epilogue.cuh"
#include "kernels/grouped/gated_row_epilogue.cuh"
#include "kernels/grouped/math.cuh"
#include "kernels/grouped/row_epilogue.cuh"
#include "plumb/gemm/hopper_kernel.cuh"

namespace plumb::detail {

template <Family F, int TileN, int Stages, bool MayGate>
auto GroupedInstance<F, TileN, Stages, MayGate>::entry() -> Entry<Params> {
  constexpr HopperConfig kConfig{kGroupTileM, TileN, Stages, kSpec.scratch_bytes()};
  using ScaledMath =
      std::conditional_t<F == Family::fp8, GroupedFp8Math<kConfig, MayGate>, GroupedFp4Math<kConfig, kSpec.tile_k()>>;
  using Math = std::conditional_t<kSpec.scaled(), ScaledMath, GroupedMath<kConfig, MayGate>>;
  using Walk = GroupedWalk<typename Math::Queued>;
  using RowEpilogue = std::conditional_t<MayGate, GatedRowEpilogue<TileN, kConfig.scratch_bytes>,
                                         GroupedRowEpilogue<TileN, kConfig.scratch_bytes>>;
  using Epilogue =
      std::conditional_t<kSpec == kGroupedFp8, RowEpilogue, GroupedEpilogue<TileN, kConfig.scratch_bytes, MayGate>>;
  return {hopper_gemm<Math, Walk, Epilogue>, kConfig.threads(), kHopperSharedBytes<Math, Walk>};
}

}  // namespace plumb::detail
