// One tile of the portable GEMM, for sm_80 and later and for any operands: a multistage loop in which every warp loads
// and multiplies.
#pragma once

#include "kernels/gemm/epilogue/plain_rows.cuh"
#include "kernels/gemm/sm80/stage_loader.cuh"
#include "kernels/gemm/sm80/stage_math.cuh"
#include "plumb/gemm/finish_warp.cuh"

namespace plumb::detail {

/// Where a tile's sums go.
struct TileTarget {
  const Output& output;
  bool transposed;
  OutputTile tile;
};

/// `last_k` is the values of K in the work's last step. `finish(math, scratch)` should find the tile's target only
/// then, since the main loop has no registers for it.
template <class T, bool TensorCores, int M, int N, int Stages, Extra With, class Finish>
PLUMB_DEVICE void multiply_tile(const PortableInput& a, const PortableInput& b, DType type, const WorkItem& work,
                                int last_k, Finish finish) {
  constexpr PortableSharedPlan kShared(M, N, Stages);
  const auto stages = kShared.arena.bind(dynamic_shared())[kShared.stages].template as<T>();
  const auto tile_a = [&](int stage) { return stages + stage * Constant<(M + N) * kStrip<T>>{}; };
  const auto tile_b = [&](int stage) { return tile_a(stage) + Constant<M * kStrip<T>>{}; };

  StageLoader<T, M, With> load_a(a, work.a, work.first_step);
  StageLoader<T, N, With == Extra::bands ? Extra::none : With> load_b(b, work.b, work.first_step);
  WarpMath<T, TensorCores, M, N> math({a.lines.major, b.lines.major, type});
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
        if (slot < kPassesA + StageLoader<T, N>::kPasses)
          load_b.start_pass_if(spread, tile_b(filling), slot - kPassesA);
      });
    }
    load_a.next_step();
    load_b.next_step();
    ptx::cp_async_commit();
    filling = oldest;
  }
  math.finish();

  __syncthreads();  // The stages become scratch.
  finish(math, stages.template as<float>());
}

/// `shared` holds kPieceBytes for each warp.
template <class T, bool TensorCores, int M, int N>
PLUMB_DEVICE void finish_tile(WarpMath<T, TensorCores, M, N>& math, const TileTarget& target, PiecePtr shared) {
  const auto scratch = shared + threadIdx.x / 32 * Constant<kPieceBytes / sizeof(float)>{};
  const Factors factors = read_factors(target.output);
  if constexpr (sizeof(T) == 2) {
    if (write_plain_rows(math.bands, target.output, target.transposed, target.tile, math.first_row(), math.first_col(),
                         scratch.template as<T>()))
      return;
  }
#pragma unroll 1
  for (int row = 0; row < math.kRows; row += 16) {
    finish_warp(math.bands[0], target.output, target.transposed, factors, target.tile,
                {.first = math.first_row() + row}, math.first_col(), scratch);
    // Moving the next band to the front lets this loop stay rolled.
#pragma unroll
    for (int band = 1; band < math.kBands; ++band) math.bands[band - 1] = math.bands[band];
  }
}

}  // namespace plumb::detail
