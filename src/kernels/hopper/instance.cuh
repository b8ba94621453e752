#pragma once

#include "kernels/instance.hpp"
#include "plumb/gemm/dense_walk.cuh"
#include "plumb/gemm/hopper_kernel.cuh"
#include "plumb/gemm/shifted_math.cuh"
#include "plumb/gemm/standard_epilogue.cuh"

namespace plumb::detail {

template <Family F, int TileM, int TileN, int Stages>
auto Instance<F, TileM, TileN, Stages>::entry() -> Entry<Params> {
  constexpr HopperConfig kConfig{.tile_m = TileM, .tile_n = TileN, .stages = Stages};
  using Math = std::conditional_t<kSpec.shifted(), ShiftedMath<kConfig, kShiftedMajor>, PlainMath<kConfig>>;
  static_assert(kHopperSharedBytes<Math, DenseWalk> == kSpec.shared_bytes());
  return {hopper_gemm<Math, DenseWalk, StandardEpilogue<TileN, kScratchBytes>>, kConfig.threads(),
          kHopperSharedBytes<Math, DenseWalk>};
}

}  // namespace plumb::detail
