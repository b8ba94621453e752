// The stock Hopper kernel with the caller's epilogue.
#pragma once

#include <algorithm>
#include <climits>
#include <string>
#include <type_traits>

#include "plumb/gemm/dense_scheduler.cuh"
#include "plumb/gemm/hopper_kernel.cuh"
#include "plumb/gemm/plain_math.cuh"
#include "plumb/layout/fragment_maps.hpp"
#include "plumb/tile/launch.hpp"
#include "plumb/tile/register_tile.cuh"

namespace plumb {

/// An epilogue is given a warp's finished sums 16 x 64 at a time, which leaves it registers to work with.
inline constexpr ThreadMap kEpilogueMap = detail::WarpGrid{16, 64, 1, 1}.sums();
using EpilogueSums = RegisterTile<float, kEpilogueMap>;

namespace detail {

template <class Function, int Cols>
class PiecewiseEpilogue {
 public:
  using Params = Pending<Function>;

  PLUMB_DEVICE PiecewiseEpilogue(const Params& function, const GridToken& waited, WarpRows rows, Scratch /*scratch*/)
      : function_(function.open(waited)), waited_(waited), first_row_(rows.first) {}

  PLUMB_DEVICE void take(Accumulator<Cols>& sums, const WorkItem& work) const {
    const OutputTile& tile = work.output;
    if (first_row_ >= tile.rows) return;
#pragma unroll
    for (int piece = 0; piece < Cols / EpilogueSums::kCols; ++piece) {
      if (piece * EpilogueSums::kCols >= tile.cols) break;
      function_(waited_, EpilogueSums{sums.template run<EpilogueSums::kCount>(piece)},
                (tile.row + first_row_) / EpilogueSums::kRows, tile.col / EpilogueSums::kCols + piece);
    }
  }

 private:
  const Function& function_;
  const GridToken& waited_;
  int first_row_;
};

/// A matrix [M or N, K] as a feed, whichever of its dimensions is contiguous.
template <class Matrix>
Feed feed_of_matrix(const Matrix& matrix, int tile, int sharers) {
  const auto batch_of_one = [](const auto& lines) {
    return View{lines.data.template as<const Half>(), Tuple{1, value_of(extent<0>(lines)), value_of(extent<1>(lines))},
                Tuple{stride<0>(lines), stride<0>(lines), stride<1>(lines)}};
  };
  if constexpr (kIsContiguous<Matrix, 1>) {
    return make_feed(batch_of_one(matrix), {.major = Major::k, .tile = tile, .sharers = sharers});
  } else {
    return make_feed(batch_of_one(transposed(matrix)), {.major = Major::mn, .tile = tile, .sharers = sharers});
  }
}

}  // namespace detail

/// Multiplies views A [M, K] and B [N, K] of __nv_bfloat16 or __half, whose types prove 16-byte alignment, on sm_90a.
/// Whole warps then call `epilogue(token, sums, i, j)` for each tile (i, j) of 16 x 64 that reaches into the M x N
/// sums. The launch uses PDL, so the epilogue keeps its views as Pending.
template <class A, class B, class Function>
void fused_gemm(const A& a, const B& b, const Function& epilogue, cudaStream_t stream = nullptr) {
  using T = std::remove_const_t<typename A::Element>;
  static_assert(std::is_same_v<T, std::remove_const_t<typename B::Element>> &&
                    (std::is_same_v<T, __nv_bfloat16> || std::is_same_v<T, __half>),
                "plumb: fused_gemm multiplies two views of __nv_bfloat16, or two of __half");
  constexpr HopperConfig kConfig{.tile_m = 128, .tile_n = 256, .stages = 4};
  using Math = PlainMath<kConfig>;

  const std::int64_t m = value_of(extent<0>(a));
  const std::int64_t n = value_of(extent<0>(b));
  const std::int64_t k = value_of(extent<1>(a));
  if (k != value_of(extent<1>(b)) || k < 1 || std::min(m, n) < 0 || std::max({m, n, k}) > INT_MAX / 2 ||
      m * n >> 44 != 0) {
    throw Error(PLUMB_INVALID_ARGUMENT,
                "fused_gemm needs A [M, K] and B [N, K] with K > 0, extents below 2^30 and M N below 2^44; got A [" +
                    std::to_string(m) + ", " + std::to_string(k) + "] and B [" + std::to_string(n) + ", " +
                    std::to_string(value_of(extent<1>(b))) + "]");
  }
  if (m == 0 || n == 0) return;

  const Tiling tiling{.m = static_cast<int>(m),
                      .n = static_cast<int>(n),
                      .steps = ceil_div(static_cast<int>(k), HopperConfig::kTileK),
                      .tile_m = kConfig.tile_m,
                      .tile_n = kConfig.tile_n,
                      .cluster = {.m = 2, .n = 1},
                      .across = true};
  const DependentKernel kernel(hopper_gemm<Math, DenseScheduler, detail::PiecewiseEpilogue<Function, kConfig.tile_n>>,
                               kHopperSharedBytes<Math, DenseScheduler>);
  Launch launch{.blocks = 2, .threads = kConfig.threads(), .cluster = 2, .stream = stream};
  launch.blocks = launch.cluster * std::min(tiling.items(), kernel.resident_clusters(launch));
  kernel(launch, {.math = {.a = detail::feed_of_matrix(a, kConfig.tile_m, tiling.cluster.n),
                           .b = detail::feed_of_matrix(b, kConfig.tile_n, tiling.cluster.m),
                           .cluster = tiling.cluster,
                           .type = std::is_same_v<T, __half> ? DType::f16 : DType::bf16},
                  .schedule = DenseSchedule(tiling),
                  .epilogue = epilogue});
}

}  // namespace plumb
