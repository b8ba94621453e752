// The second half of a split K. It is a kernel of its own so that no block ever waits for another.
#include "kernels/instance.hpp"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace {

constexpr int kThreads = 256;

/// Splits `first`, `first + stride`, ... of four columns, added in that order.
PLUMB_DEVICE Patch<1, 4> add_splits(const Operand& partials, const OutputTile& tile, int row, int col, int first,
                                    int stride, int splits) {
  constexpr int kInFlight = 4;
  Patch<1, 4> sum = {};
#pragma unroll 1
  for (int split = first; split < splits; split += kInFlight * stride) {
    const auto terms = load_patch<kInFlight, 4>(DType::f32, partials.address_of(tile.partial + split, row, col),
                                                stride * partials.batch_stride, ceil_div(splits - split, stride));
#pragma unroll
    for (int i = 0; i < 4 * kInFlight; ++i) sum.at[0][i % 4] += terms.at[i / 4][i % 4];
  }
  return sum;
}

__global__ void __launch_bounds__(kThreads) reduce(const __grid_constant__ ReduceParams params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const Output& output = params.destination.outputs[0].open(waited);
  const Operand& partials = params.destination.outputs[1].open(waited).d;
  const Factors factors = read_factors(output);
  const Tiling& tiling = params.schedule.tiling();

  const int warp_shift = 6 - __ffs(params.lanes_per_quad);
  const int quads_per_warp = 1 << warp_shift;
  const int way = ptx::lane_index() >> warp_shift;
  const int warp = static_cast<int>((blockIdx.x * kThreads + threadIdx.x) / 32);
  for (int first = warp << warp_shift; first < params.quads; first += (gridDim.x * kThreads / 32) << warp_shift) {
    const int quad = first + (ptx::lane_index() & (quads_per_warp - 1));
    const auto [split_tile, in_tile] = params.quads_per_tile.divide(min(quad, params.quads - 1));
    const auto [row, quad_in_row] = params.quads_per_row.divide(in_tile);
    const int col = 4 * quad_in_row;
    const int size_shift = __ffs(tiling.cluster.size()) - 1;
    const OutputTile tile = orient(
        params.schedule
            .at(params.schedule.whole_units() + (split_tile >> size_shift), split_tile & (tiling.cluster.size() - 1))
            .output,
        params.destination.transposed);
    const bool inside = quad < params.quads && row < tile.rows && col < tile.cols;

    Patch<1, 4> sum = add_splits(partials, tile, row, col, way, params.lanes_per_quad, inside ? tiling.splits : 0);
    for (int distance = quads_per_warp; distance < 32; distance *= 2) {
#pragma unroll
      for (float& value : sum.at[0]) value += __shfl_xor_sync(~0U, value, distance);
    }
    if (!inside || way != 0) continue;

    Place place{.batch = tile.batch, .row = tile.row + row, .col = tile.col + col, .rows = 1};
    const int cols = min(4, tile.cols - col);
    if (takes_quads(output, factors, place.batch, place.col, cols)) {
      finish(output, factors, place, sum);
      continue;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i, ++place.col) {
      if (i < cols) finish(output, factors, place, Patch<1, 1>{{{sum.at[0][i]}}});
    }
  }
}

}  // namespace

Entry<ReduceParams> reduce_entry() { return {reduce, kThreads}; }

}  // namespace plumb::detail
