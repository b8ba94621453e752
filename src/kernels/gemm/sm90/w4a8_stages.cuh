// A stage of 4-bit weights by FP8 rows. TMA brings A's codes and B, and a warp brings the scales: A's with the first
// stage of each span of K, and those that do not change along K with a tile's last.
#pragma once

#include "kernels/gemm/sm90/word_stages.cuh"
#include "kernels/global_scale.cuh"

namespace plumb::detail {

/// The scales of all stages follow the tiles, which keeps those on their swizzle pattern.
template <HopperConfig Config, int StepK>
struct W4a8Stages {
  using Tiles = StageLayout<Config.tile_m * StepK / 4, Config.tile_n * StepK / 2>;
  static constexpr int kElementsA = Tiles::kElementsA;
  /// Of a row's span. Each run may start anywhere in a word. MXFP4's scales have the zero points' room too.
  static constexpr int kScaleBytes = 12, kRowBytes = kScaleBytes + 8;
  static constexpr int kSideBytes = Config.tile_m * kRowBytes + 4 * (Config.tile_n + 4);
  static constexpr int kBytes = Tiles::kBytes + kSideBytes;

  Ptr<std::byte, Space::shared, 1024> stages;

  [[nodiscard]] PLUMB_DEVICE StagePtr a(int stage) const { return Tiles{stages}.a(stage); }
  [[nodiscard]] PLUMB_DEVICE StagePtr b(int stage) const { return Tiles{stages}.b(stage); }
  [[nodiscard]] PLUMB_DEVICE Ptr<Byte, Space::shared, 4> scales(int stage, int row) const {
    return side(stage) + row * Constant<kRowBytes>{};
  }
  [[nodiscard]] PLUMB_DEVICE Ptr<Byte, Space::shared, 4> zero_points(int stage, int row) const {
    return scales(stage, row) + Constant<kScaleBytes>{};
  }
  /// Of each 16 columns, the four that a thread has sums of are neighbours.
  [[nodiscard]] PLUMB_DEVICE Ptr<float, Space::shared, 16> column_scales(int stage) const {
    return (side(stage) + Constant<Config.tile_m * kRowBytes>{}).template as<float>();
  }
  [[nodiscard]] PLUMB_DEVICE Ptr<float, Space::shared, 16> global_scale(int stage) const {
    return column_scales(stage) + Constant<Config.tile_n>{};
  }

 private:
  [[nodiscard]] PLUMB_DEVICE Ptr<Byte, Space::shared, 16> side(int stage) const {
    return (stages + Constant<Config.stages * Tiles::kBytes>{}).template as<Byte>() + stage * Constant<kSideBytes>{};
  }
};

/// B's boxes, one for each 128 of K.
template <int TileN, int StepK>
class Fp8RowBoxes {
 public:
  PLUMB_DEVICE Fp8RowBoxes(const Pending<FeedMapOf<Byte>>& map, FeedGeometry geometry, Share share)
      : map_(map), geometry_(geometry), first_line_(share.part * geometry.box_rows) {}

  [[nodiscard]] PLUMB_DEVICE StepCursor start(Origin origin, int step) const {
    return {origin.batch & geometry_.batch_mask, (origin.first + first_line_).value(), step};
  }
  [[nodiscard]] PLUMB_DEVICE int bytes() const { return geometry_.bytes * (StepK / kFp8Block); }
  [[nodiscard]] PLUMB_DEVICE Eviction eviction() const { return geometry_.eviction; }

  template <class Visit>
  PLUMB_DEVICE void for_each(const StepCursor& at, Visit visit) const {
#pragma unroll
    for (int strip = 0; strip < StepK / kFp8Block; ++strip) {
      visit(map_, (strip * Constant<TileN>{} + first_line_) * Constant<kFp8Block / 2>{},
            Tuple{at.batch, at.row, at.step * Constant<StepK>{} + strip * Constant<kFp8Block>{}});
    }
  }

 private:
  const Pending<FeedMapOf<Byte>>& map_;
  FeedGeometry geometry_;
  Multiple<8> first_line_;
};

/// The warp that brings one tile's scales. Past K and the last row or column they are zeros.
template <HopperConfig Config, int StepK, bool Int4>
class W4a8ScaleLoader {
  using Stages = W4a8Stages<Config, StepK>;
  static constexpr int kSpanSteps = kW4a8SpanK / StepK;

 public:
  PLUMB_DEVICE W4a8ScaleLoader(const WordWeights<StepK>& weights, WeightsOrigin origin, RowBands bands,
                               const WorkItem& work, Stages stages)
      : weights_(weights),
        bands_(bands),
        work_(work),
        stages_(stages),
        batch_(origin.batch),
        first_row_(origin.row + bands.row(work.a.first.value(), 0)) {}

  /// `scaling(waited, operand)` gives each operand's.
  template <class ScalingOf>
  PLUMB_DEVICE void run(Ring<Config.stages>& ring, ScalingOf scaling) const {
    const int end = work_.first_step + work_.steps;
#pragma unroll 1
    for (int step = work_.first_step; step < end; ++step) {
      ring.copy_as_warp([&](int stage) PLUMB_INLINE_LAMBDA {
        const GridToken waited = grid_wait();
        if ((step & (kSpanSteps - 1)) == 0 || step == work_.first_step) copy_span(waited, stage, step & -kSpanSteps);
        if (step + 1 == end) copy_last_scales(scaling(waited, 0), scaling(waited, 1), stage);
      });
    }
  }

 private:
  PLUMB_DEVICE void copy_span(const GridToken& waited, int stage, int step) const {
    const int group = step * StepK >> weights_.group_shift;
    copy_rows(weights_.scales.open(waited), (Int4 ? 2 : 1) * group, weights_.scale_words, stages_.scales(stage, 0));
    if (!Int4) return;
    if (weights_.zero_words > 0)
      return copy_rows(weights_.zero_points.open(waited), group, weights_.zero_words, stages_.zero_points(stage, 0));
#pragma unroll
    for (int row = 0; row < Config.tile_m; row += 32)
      store(stages_.zero_points(stage, row + ptx::lane_index()).template as<std::uint32_t>(), kFourDefaultZeroPoints);
  }

  /// A copy takes as long as it has lines of the cache, so a row's first four words share one.
  PLUMB_DEVICE void copy_rows(const WordRows& rows, int byte, int words, Ptr<Byte, Space::shared, 4> to) const {
    const int lane = ptx::opaque(ptx::lane_index());
    if (lane % 4 < words) copy_word<8>(rows, byte, lane >> 2, lane & 3, to);
    if (!Int4 && words > 4) copy_word<32>(rows, byte, lane, 4, to);
  }

  /// One word of every `Every`th row. Those start equally far into a word.
  template <int Every>
  PLUMB_DEVICE void copy_word(const WordRows& rows, int byte, int row, int word, Ptr<Byte, Space::shared, 4> to) const {
    const std::int64_t offset = rows.offset(batch_, first_row_ + row) + byte + 4 * word;
    const int bytes = max(0, min(rows.length - byte - 4 * word + static_cast<int>(offset & 3), 4));
    const auto first = rows.word_at(offset);
    to = to + row * Constant<Stages::kRowBytes>{} + word * Constant<4>{};
#pragma unroll 1
    for (int band = 0; band < Config.tile_m / RowBands::kRows; ++band) {
      const int rows_on = bands_.row(0, band);  // A multiple of 8.
      const int rows_left = weights_.rows - first_row_ - row - rows_on;
      auto from = first + (rows_on >> 2) * rows.row_stride * Constant<4>{};
#pragma unroll
      for (int i = 0; i < RowBands::kRows; i += Every, from = from + rows.row_stride * Constant<Every>{})
        load_async<4>(to + (band * RowBands::kRows + i) * Constant<Stages::kRowBytes>{}, from,
                      i < rows_left ? bytes : 0);
    }
  }

  PLUMB_DEVICE void copy_last_scales(const Scaling& a, const Scaling& b, int stage) const {
    const int lane = ptx::opaque(ptx::lane_index());
    const auto to = stages_.column_scales(stage) + ((lane & 17) + (lane & 6) * 2 + (lane & 8) / 4);
    const auto for_each_column = [&]<class T>(T /*tag*/, auto copy) PLUMB_INLINE_LAMBDA {
      const auto from = b.at<T>(work_.b.batch, work_.output.col + lane, 0);
#pragma unroll 1
      for (int col = 0; col + lane < Config.tile_n; col += 32)
        copy(to + col, from + col * b.scales.row_stride, col + lane < work_.output.cols);
    };
    if (b.scales.type == DType::f32) {
      for_each_column(float{}, [](auto place, auto from, bool inside) { load_async<1>(place, from, inside ? 1 : 0); });
    } else {
      for_each_column(std::uint16_t{}, [](auto place, auto from, bool inside) {
        store(place, inside ? ptx::unpack_bf16(load(from)) : 0.0F);
      });
    }
    if (!Int4 && lane == 0) store(stages_.global_scale(stage), read_global_scale(a.global, work_.a.batch));
  }

  const WordWeights<StepK>& weights_;
  RowBands bands_;
  const WorkItem& work_;
  Stages stages_;
  int batch_, first_row_;
};

}  // namespace plumb::detail
