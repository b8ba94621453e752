// Loads the operands of a dense 32-bit product. One that TMA cannot read comes by cp.async, a value at a time, which
// takes any strides and costs no pass over memory.
#pragma once

#include "kernels/gemm/params.hpp"
#include "plumb/gemm/feed.cuh"

namespace plumb::detail {

template <class T, class Stages>
struct FloatLoader {
  using Params = FloatFeeds<T>;
  using ByTma = FeedLoader<FeedOf<T>, Stages, T>;
  static constexpr int kWriters = 2;
  static constexpr int kWarpWriters = 0;

  /// Warps w and w + 2 share such an operand, and each counts as a writer.
  PLUMB_DEVICE static bool gathers(const Params& params, int warp) { return params.gathers[warp % 2]; }
  PLUMB_DEVICE static int writers(const Params& params) { return 2 + int{params.gathers[0]} + int{params.gathers[1]}; }

  PLUMB_DEVICE static void prefetch(const Params& params, int writer, const DenseSchedule& schedule) {
    ByTma::prefetch(params.tma, writer, schedule);
  }

  template <class StageRing>
  PLUMB_DEVICE static void load(const Params& params, int writer, const WorkItem& work, Stages stages,
                                StageRing& ring) {
    ByTma::load(params.tma, writer, work, stages, ring);
  }

  /// A stage holds squares of 32 lines by 32 values, of which each warp brings 16 lines.
  template <class StageRing>
  PLUMB_DEVICE static void gather(const Params& params, int warp, const WorkItem& work, Stages stages,
                                  StageRing& ring) {
    constexpr int kSide = kFeedLine<T>, kLines = kSide / 2;
    const bool is_a = warp % 2 == 0;
    const Lines& lines = params.lines[warp % 2].open(grid_wait());
    const bool along_k = lines.major == Major::k;
    const Origin origin = origin_of(work, is_a);
    const int lane = ptx::lane_index(), first_line = warp / 2 * kLines;
    const int squares = ceil_div(is_a ? work.output.rows : work.output.cols, kSide);
    const auto matrix = unsafe_assume<float, Space::global>(lines.address) + origin.batch * lines.batch_stride;
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
      ring.copy_as_warp([&](int stage) PLUMB_INLINE_LAMBDA {
        const auto tile = (stages.a(stage) + (is_a ? 0 : 1) * Constant<Stages::kElementsA>{}).template as<float>();
#pragma unroll 1
        for (int square = 0; square < squares; ++square) {
          const int own = origin.first.value() + kSide * square, k = kSide * step;
          const int line = first_line + (along_k ? own : k), along = lane + (along_k ? k : own);
          const int inside = along < lines.length ? static_cast<int>(lines.count) - line : 0;
          auto from = matrix + (line * lines.pitch + along * lines.step);
          const auto to = tile + (kSide * square + first_line) * kSide;
#pragma unroll
          for (int i = 0; i < kLines; ++i, from = from + lines.pitch)
            load_async<1>(to + (i * kSide + (lane ^ i % 8 * 4)), from, i < inside ? 1 : 0);
        }
      });
    }
  }
};

}  // namespace plumb::detail
