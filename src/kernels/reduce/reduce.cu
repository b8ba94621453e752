// The second half of a split K. It is a kernel of its own so that no block ever waits for another.
#include "kernels/step.cuh"
#include "plumb/gemm/destination.hpp"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/thread.cuh"

namespace plumb::detail {
namespace {

constexpr int kThreads = Reduce::kThreads;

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

__global__ void __launch_bounds__(kThreads) reduce(const __grid_constant__ StepParams<ScheduledReduce> params) {
  const ScheduledReduce& step = await_step(params);
  const Output& output = step.outputs.result;
  const Factors factors = read_factors(output);
  const Tiling& tiling = step.schedule.tiling();

  const int warp_shift = 6 - __ffs(step.lanes_per_quad);
  const int quads_per_warp = 1 << warp_shift;
  const int way = ptx::lane_index() >> warp_shift;
  const int warp = static_cast<int>((blockIdx.x * kThreads + threadIdx.x) / 32);
  for (int first = warp << warp_shift; first < step.quads; first += (gridDim.x * kThreads / 32) << warp_shift) {
    const int quad = first + (ptx::lane_index() & (quads_per_warp - 1));
    const auto [split_tile, in_tile] = step.quads_per_tile.divide(min(quad, step.quads - 1));
    const auto [row, quad_in_row] = step.quads_per_row.divide(in_tile);
    const auto col = quad_in_row * Constant<4>{};
    const int size_shift = __ffs(tiling.cluster.size()) - 1;
    const OutputTile tile = orient(
        step.schedule
            .at(step.schedule.whole_units() + (split_tile >> size_shift), split_tile & (tiling.cluster.size() - 1))
            .output,
        step.outputs.transposed);
    const bool inside = quad < step.quads && row < tile.rows && col.value() < tile.cols;

    Patch<1, 4> sum =
        add_splits(step.outputs.partials, tile, row, col, way, step.lanes_per_quad, inside ? tiling.splits : 0);
    for (int distance = quads_per_warp; distance < 32; distance *= 2) {
#pragma unroll
      for (float& value : sum.at[0]) value += __shfl_xor_sync(~0U, value, distance);
    }
    if (!inside || way != 0) continue;

    Place place{.batch = tile.batch, .row = tile.row + row, .col = tile.col + col.value(), .rows = 1};
    const int cols = min(4, tile.cols - col.value());
    if (const auto quads = rows_in_quads(output, factors, place.batch, place.col, cols)) {
      finish(output, factors, place, quads->from(place, {}), sum);
      continue;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i, ++place.col) {
      if (i < cols) finish(output, factors, place, Patch<1, 1>{{{sum.at[0][i]}}});
    }
  }
}

}  // namespace

const StepEntry<ScheduledReduce> kReduce{reduce, kThreads};

}  // namespace plumb::detail
