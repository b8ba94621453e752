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
  static constexpr int kStageElements = (M + N) * kStrip<T>;
  Arena<128> arena;
  Slot<T, 128> stages;

  PLUMB_HOST_DEVICE constexpr PortableSharedPlan() : stages(arena.template add<T, 128>(Stages * kStageElements)) {}
};

template <class T, int M, int N, int Stages>
__global__ void __launch_bounds__(kPortableThreads, M > 64 ? 1 : 2) portable_gemm(const __grid_constant__ PortableParams params) {
  constexpr PortableSharedPlan<T, M, N, Stages> kShared;
  const auto stages = kShared.arena.bind(dynamic_shared())[kShared.stages];
  const auto tile_a = [&](int stage) { return stages + stage * Constant<kShared.kStageElements>{}; };
  const auto tile_b = [&](int stage) { return tile_a(stage) + Constant<M * kStrip<T>>{}; };

  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const PortableInput& a = params.a.open(waited);
  const PortableInput& b = params.b.open(waited);

  for (int index = blockIdx.x; index < params.schedule.items(); index += gridDim.x) {
    const WorkItem work = params.schedule.at(index, 0);
    StageLoader<T, M> load_a(a, work.a, work.first_step);
    StageLoader<T, N> load_b(b, work.b, work.first_step);
    WarpMath<T, M, N> math({a.lines.major, b.lines.major, params.type, sizeof(T) == 2 || params.tf32});
    const int last_k = work.first_step + work.steps == params.schedule.tiling().steps ? params.last_step_k : kStrip<T>;
    const bool whole_tile = load_a.whole(work.output.rows) && load_b.whole(work.output.cols);
    const int whole_steps = whole_tile ? work.steps - (last_k < kStrip<T> ? 1 : 0) : 0;

    int filling = 0;
#pragma unroll 1
    for (int ahead = 0; ahead < work.steps + Stages - 1; ++ahead) {
      ptx::cp_async_wait<Stages - 2>();
      __syncthreads();
      // Loads run Stages - 1 steps ahead. Those that need no care are spread among the multiplications.
      const bool multiplying = ahead >= Stages - 1;
      const bool spread = multiplying && ahead < whole_steps;
      if (!spread && ahead < work.steps) {
        const int k_left = ahead + 1 < work.steps ? kStrip<T> : last_k;
        load_a.load_with_care(tile_a(filling), work.a, work.first_step + ahead, k_left);
        load_b.load_with_care(tile_b(filling), work.b, work.first_step + ahead, k_left);
      }
      const int oldest = filling + 1 == Stages ? 0 : filling + 1;
      if (multiplying) {
        math.multiply(tile_a(oldest), tile_b(oldest), [&](int slot) {
          constexpr int kPassesA = StageLoader<T, M>::kPasses;
          if (slot < kPassesA) return load_a.start_pass_if(spread, tile_a(filling), slot);
          if (slot < kPassesA + StageLoader<T, N>::kPasses) load_b.start_pass_if(spread, tile_b(filling), slot - kPassesA);
        });
      }
      load_a.next_step();
      load_b.next_step();
      ptx::cp_async_commit();
      filling = oldest;
    }
    math.finish();

    __syncthreads();  // The stages become scratch.
    const auto scratch = (stages.template as<std::byte>() + threadIdx.x / 32 * Constant<kPieceBytes>{}).template as<float>();
    const Factors factors = read_factors(params.destination.outputs[0].open(waited));
    const OutputTile tile = params.schedule.at(ptx::opaque(index), 0).output;  // Again, to free its registers above.
#pragma unroll 1
    for (int row = 0; row < math.kRows; row += 16) {
      finish_warp(math.bands[0], params.destination, waited, factors, tile, {.first = math.first_row() + row}, math.first_col(), scratch);
      // Moving the next band to the front lets this loop stay rolled.
#pragma unroll
      for (int band = 1; band < math.kBands; ++band) math.bands[band - 1] = math.bands[band];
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
