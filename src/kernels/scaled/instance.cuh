#pragma once

#include "kernels/instance.hpp"
#include "kernels/scaled/fp4_math.cuh"
#include "kernels/scaled/fp8_math.cuh"
#include "plumb/gemm/dense_walk.cuh"
#include "plumb/gemm/hopper_kernel.cuh"
#include "plumb/gemm/standard_epilogue.cuh"

namespace plumb::detail {

template <Family F, int TileM, int TileN, int Stages>
auto Instance<F, TileM, TileN, Stages>::entry() -> Entry<Params> {
  constexpr HopperConfig kConfig{TileM, TileN, Stages, kSpec.scratch_bytes()};
  using Math = std::conditional_t<F == Family::fp8, Fp8Math<kConfig>, Fp4Math<kConfig, kSpec.tile_k()>>;
  static_assert(kHopperSharedBytes<Math, DenseWalk> == kSpec.shared_bytes());
  return {hopper_gemm<Math, DenseWalk, StandardEpilogue<TileN, kConfig.scratch_bytes>>, kConfig.threads(),
          kHopperSharedBytes<Math, DenseWalk>};
}

}  // namespace plumb::detail
