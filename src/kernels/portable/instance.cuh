// The portable GEMM, for sm_80 and later and for any operands: a multistage loop in which every warp loads and
// multiplies.
#pragma once

#include "kernels/instance.hpp"
#include "kernels/portable/stage_loader.cuh"
#include "kernels/portable/stage_math.cuh"
#include "plumb/core/arena.hpp"
#include "plumb/gemm/finish_warp.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {

template <class T, int M, int N, int Stages>
struct PortableSharedPlan {
  static constexpr int kStageElements = kStageTileElements<T, M + N>;
  Arena<16> arena;
  Slot<T, 16> stages;

  PLUMB_HOST_DEVICE constexpr PortableSharedPlan() : stages(arena.template add<T, 16>(Stages * kStageElements)) {}
};

template <class T, int M, int N, int Stages>
__global__ void __launch_bounds__(kPortableThreads, M > 64 ? 1 : 2) portable_gemm(const __grid_constant__ PortableParams params) {
  constexpr PortableSharedPlan<T, M, N, Stages> kShared;
  const auto stages = kShared.arena.bind(dynamic_shared())[kShared.stages];
  const auto stage = [&](int index) { return stages + index * Constant<kShared.kStageElements>{}; };
  const int warp = ptx::warp_index();

  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const Lines& a = params.a.open(waited);
  const Lines& b = params.b.open(waited);

  for (int index = blockIdx.x; index < params.schedule.items(); index += gridDim.x) {
    const WorkItem work = params.schedule.at(index, 0);
    WarpSums<M, N> sums(warp);
    int filling = 0;
#pragma unroll 1
    for (int step = 1 - Stages; step < work.steps; ++step) {
      ptx::cp_async_wait<Stages - 2>();
      __syncthreads();
      const int oldest = filling + 1 == Stages ? 0 : filling + 1;
      // Of the two warps that share a scheduler, one loads first and the other multiplies first, if a
      // third stage gives the later loads time to land.
#pragma unroll 1
      for (int turn = 0; turn < 2; ++turn) {
        if (turn != (Stages > 2 ? warp / 4 : 0)) {
          if (step >= 0) multiply_stage(sums, {a.major, b.major, params.type, params.tf32}, stage(oldest));
        } else if (const int ahead = step + Stages - 1; ahead < work.steps) {
          load_operand<M>(a, params.aligned_a, work.a, work.first_step + ahead, stage(filling));
          load_operand<N>(b, params.aligned_b, work.b, work.first_step + ahead, stage(filling) + Constant<kStageTileElements<T, M>>{});
        }
      }
      ptx::cp_async_commit();
      filling = oldest;
    }

    __syncthreads();  // The stages become scratch.
    const auto scratch = (stages.template as<std::byte>() + warp * Constant<kPieceBytes>{}).template as<float>();
    const Factors factors = read_factors(params.destination.outputs[0].open(waited));
#pragma unroll 1
    for (int row = 0; row < sums.kRows; row += 16) {
      finish_warp(sums.bands[0], params.destination, waited, factors, work.output,
                  {.first = sums.first_row.value() + row}, sums.first_col.value(), scratch);
      // Moving the next band to the front lets this loop stay rolled.
#pragma unroll
      for (int band = 1; band < sums.kRows / 16; ++band) sums.bands[band - 1] = sums.bands[band];
    }
  }
}

template <Family F, int TileM, int TileN, int Stages>
auto Instance<F, TileM, TileN, Stages>::entry() -> Entry<Params> {
  using T = std::conditional_t<F == Family::portable_half, std::uint16_t, float>;
  constexpr std::size_t kSharedBytes = PortableSharedPlan<T, TileM, TileN, Stages>{}.arena.bytes();
  static_assert(kSharedBytes == kSpec.shared_bytes());
  return {portable_gemm<T, TileM, TileN, Stages>, kPortableThreads, kSharedBytes};
}

}  // namespace plumb::detail
