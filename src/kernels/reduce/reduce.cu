// The second half of a split K. It is a kernel of its own so that no block ever waits for another.
#include "kernels/reduce/params.hpp"
#include "plumb/gemm/destination.hpp"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace {

constexpr int kThreads = Reduce::kThreads;
#if __CUDA_ARCH__ >= 1000
constexpr int kResidentBlocks = 5;  // The compiler would aim at more, and spill.
#else
constexpr int kResidentBlocks = 0;
#endif

/// Splits `first`, `first + stride`, ... of four columns, added in that order.
PLUMB_DEVICE Patch<1, 4> add_splits(const AlignedRows<float>& partials, const OutputTile& tile, int row,
                                    Multiple<4> col, int first, int stride, int splits) {
  constexpr int kInFlight = 4;
  Patch<1, 4> sum = {};
#pragma unroll 1
  for (int split = first; split < splits; split += kInFlight * stride) {
    const auto terms = load_patch<kInFlight, 4>(DType::f32, partials.at(tile.partial + split, row, col),
                                                stride * partials.batch_stride, ceil_div(splits - split, stride));
#pragma unroll
    for (int i = 0; i < 4 * kInFlight; ++i) sum.at[0][i % 4] += terms.at[i / 4][i % 4];
  }
  return sum;
}

__global__ void __launch_bounds__(kThreads, kResidentBlocks) reduce(const __grid_constant__ ReduceParams step) {
  const Tiling& tiling = step.schedule.tiling();

  const int warp_shift = 6 - __ffs(step.lanes_per_quad);
  const int quads_per_warp = 1 << warp_shift;
  const int way = ptx::lane_index() >> warp_shift;
  const int warp = static_cast<int>((blockIdx.x * kThreads + threadIdx.x) / 32);
  int first = warp << warp_shift;
#pragma unroll 1
  do {
    const int quad = first + (ptx::lane_index() & (quads_per_warp - 1));
    const auto [split_tile, in_tile] = step.quads_per_tile.divide(min(quad, step.quads - 1));
    const auto [row, quad_in_row] = step.quads_per_row.divide(in_tile);
    const auto col = quad_in_row * Constant<4>{};
    const int size_shift = __ffs(tiling.cluster.size()) - 1;
    const OutputTile tile = orient(
        step.schedule
            .at(step.schedule.whole_units() + (split_tile >> size_shift), split_tile & (tiling.cluster.size() - 1))
            .output,
        step.transposed);
    const bool inside = quad < step.quads && row < tile.rows && col.value() < tile.cols;

    Place place{.batch = ptx::opaque(tile.batch),
                .row = ptx::opaque(tile.row + row),
                .col = ptx::opaque(tile.col + col.value()),
                .rows = 1};
    const int splits = ptx::opaque(inside ? tiling.splits : 0);

    // Only now, so that the product's last blocks hide all of the above.
    const GemmOutputs& outputs = step.outputs.open(grid_wait());
    if (step.release_early) launch_dependents();
    const Output& output = outputs.result;
    const Factors factors = read_factors(output);
    Patch<1, 4> sum = add_splits(outputs.partials, tile, row, col, way, step.lanes_per_quad, splits);
    for (int distance = quads_per_warp; distance < 32; distance *= 2) {
#pragma unroll
      for (float& value : sum.at[0]) value += __shfl_xor_sync(~0U, value, distance);
    }
    if (!inside || way != 0) continue;

    const int cols = min(4, tile.cols - col.value());
    if (const auto quads = rows_in_quads(output, factors, place.batch, place.col, cols)) {
      finish(output, factors, place, quads->from(place, {}), sum);
      continue;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i, ++place.col) {
      if (i < cols) finish(output, factors, place, Patch<1, 1>{{{sum.at[0][i]}}});
    }
  } while ((first += static_cast<int>(gridDim.x * kThreads / 32) << warp_shift) < step.quads);
}

}  // namespace

const Entry<ReduceParams> kReduce{reduce, kThreads};

}  // namespace plumb::detail
