#pragma once

#include "kernels/gemm/params.hpp"
#include "kernels/gemm/sm80/tile.cuh"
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
    multiply_tile<T, TensorCores, M, N, Stages, Extra::words>(
        params.a.open(waited), params.b.open(waited), params.type, work, last_k,
        [&](auto& math, PiecePtr scratch) PLUMB_INLINE_LAMBDA {
          const OutputTile tile = params.schedule.at(ptx::opaque(index), 0).output;
          finish_tile(math, {params.destination.output_for(tile, waited), params.destination.transposed, tile},
                      scratch);
        });
  }
}

struct DensePortable {
  template <KernelRow Row>
  static Compiled<PortableParams> compile() {
    using T = std::conditional_t<Row.loop == Loop::mma, Half, float>;
    static_assert(Row.tile_k == kStrip<T>);
    return {portable_gemm<T, Row.loop != Loop::ffma, Row.tile_m, Row.tile_n, Row.stages>, kPortableThreads,
            portable_shared_bytes(Row)};
  }
};

}  // namespace plumb::detail
