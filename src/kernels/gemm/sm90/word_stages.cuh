// A stage of WordWeights: A's codes and B, by TMA, and for each row of A the words that hold the step's scales and zero
// points.
#pragma once

#include "kernels/gemm/int4_decode.cuh"
#include "kernels/gemm/sm90/fp4_stages.cuh"
#include "plumb/tile/access.cuh"

namespace plumb::detail {

/// The words of all stages follow the tiles, which keeps those on their swizzle pattern. `T` is B's element.
template <HopperConfig Config, int StepK, class T = Half>
struct WordStages {
  using Tiles = StageLayout<Config.tile_m * StepK / 4, Config.tile_n * StepK * sizeof(T) / 2>;
  static constexpr int kElementsA = Tiles::kElementsA;
  /// Of a row. Each run may start anywhere in a word. FP4's scales have the zero points' room too.
  static constexpr int kScaleBytes = 2 * kMostGroupsInStep + 4, kRowBytes = kScaleBytes + kMostGroupsInStep + 4;
  static constexpr int kBytes = Tiles::kBytes + Config.tile_m * kRowBytes;

  Ptr<std::byte, Space::shared, 1024> stages;

  [[nodiscard]] PLUMB_DEVICE StagePtr a(int stage) const { return Tiles{stages}.a(stage); }
  [[nodiscard]] PLUMB_DEVICE StagePtr b(int stage) const { return Tiles{stages}.b(stage); }
  [[nodiscard]] PLUMB_DEVICE Ptr<Byte, Space::shared, 4> scales(int stage, int row) const {
    return (stages + Constant<Config.stages * Tiles::kBytes>{}).template as<Byte>() +
           (stage * Config.tile_m + row) * Constant<kRowBytes>{};
  }
  [[nodiscard]] PLUMB_DEVICE Ptr<Byte, Space::shared, 4> zero_points(int stage, int row) const {
    return scales(stage, row) + Constant<kScaleBytes>{};
  }
};

/// The matrix and the row of the weights at which a tile's own numbering starts.
struct WeightsOrigin {
  int batch, row;
};

/// A whole warp loads the scales and zero points for every step of a tile. Past K and the last row they are zeros.
template <bool Int4, HopperConfig Config, int StepK, class T>
PLUMB_DEVICE void load_words(const WordWeights<StepK>& weights, WeightsOrigin origin, RowBands bands,
                             const WorkItem& work, WordStages<Config, StepK, T> stages, Ring<Config.stages>& ring) {
  constexpr Constant<RowBands::kRows * WordStages<Config, StepK, T>::kRowBytes> kBandBytes;
  const int lane = ptx::lane_index();
  const int row = origin.row + bands.row(work.a.first.value(), 0) + lane;
  const auto copy = [&](const WordRows& rows, int byte, int words, Ptr<Byte, Space::shared, 4> to) PLUMB_INLINE_LAMBDA {
    const std::int64_t offset = rows.offset(origin.batch, row) + byte;
    auto from = rows.word_at(offset);
    int left = rows.length - byte + static_cast<int>(offset & 3);
#pragma unroll 1
    for (; words > 0; --words, left -= 4, from = from + Constant<4>{}, to = to + Constant<4>{}) {
#pragma unroll
      for (int band = 0; band < Config.tile_m / RowBands::kRows; ++band) {
        const int rows_on = bands.row(0, band);  // A multiple of 8.
        load_async<4>(to + band * kBandBytes, from + (rows_on >> 2) * rows.row_stride * Constant<4>{},
                      row + rows_on < weights.rows ? max(0, min(left, 4)) : 0);
      }
    }
  };
#pragma unroll 1
  for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
    ring.copy_as_warp([&](int stage) PLUMB_INLINE_LAMBDA {
      const GridToken waited = grid_wait();
      const int group = step * StepK >> weights.group_shift;
      copy(weights.scales.open(waited), (Int4 ? 2 : 1) * group, weights.scale_words, stages.scales(stage, lane));
      if (!Int4) return;
      const auto zero_points = stages.zero_points(stage, lane);
      if (weights.zero_words > 0) return copy(weights.zero_points.open(waited), group, weights.zero_words, zero_points);
#pragma unroll
      for (int band = 0; band < Config.tile_m / RowBands::kRows; ++band)
        store((zero_points + band * kBandBytes).template as<std::uint32_t>(), kFourDefaultZeroPoints);
    });
  }
}

/// A dense product's writers, with a warp for the words.
template <class Params, int TileM, int StepK, class Rows, bool Int4>
struct WordLoader : CodeLoader<Params, CodeBoxes<TileM, StepK, WordWeights<StepK>>, Rows> {
  static constexpr int kWriters = 3;
  static constexpr int kWarpWriters = 1;

  template <class Stages, class StageRing>
  PLUMB_DEVICE static void load_as_warp(const Params& params, const WorkItem& work, Stages stages, StageRing& ring) {
    load_words<Int4>(params.a, {work.a.batch, 0}, {}, work, stages, ring);
  }
};

}  // namespace plumb::detail
