#pragma once

#include "kernels/instance.hpp"
#include "kernels/portable/tile.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {

template <class T, bool TensorCores, int M, int N, int Stages>
__global__ void __launch_bounds__(kPortableThreads, M > 64 ? 1 : 2)
    portable_gemm(const __grid_constant__ PortableParams params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();

  for (int index = blockIdx.x; index < params.schedule.items(); index += gridDim.x) {
    const WorkItem work = params.schedule.at(index, 0);
    const int last_k = work.first_step + work.steps == params.schedule.tiling().steps ? params.last_step_k : kStrip<T>;
    multiply_tile<T, TensorCores, M, N, Stages>(
        params.a.open(waited), params.b.open(waited), params.type, work, last_k,
        [&](auto& math, PiecePtr scratch) PLUMB_INLINE_LAMBDA {
          const OutputTile tile = params.schedule.at(ptx::opaque(index), 0).output;
          finish_tile(math, {params.destination.output_for(tile, waited), params.destination.transposed, tile},
                      scratch);
        });
  }
}

template <Family F, int TileM, int TileN, int Stages>
auto Instance<F, TileM, TileN, Stages>::entry() -> Entry<Params> {
  using T = std::conditional_t<F == Family::portable_half, std::uint16_t, float>;
  constexpr std::size_t kSharedBytes = PortableSharedPlan<T, TileM, TileN, Stages>{}.arena.bytes();
  static_assert(kSharedBytes == kSpec.shared_bytes());
  return {portable_gemm<T, F != Family::portable_fp32, TileM, TileN, Stages>, kPortableThreads, kSharedBytes};
}

}  // namespace plumb::detail
