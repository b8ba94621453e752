// An FP4 stage: A's codes, the 16 bytes of each row that have their scales, and B in strips of 64 of K.
#pragma once

#include "kernels/gemm/sm90/feeds.hpp"
#include "plumb/gemm/feed.cuh"

namespace plumb::detail {

template <HopperConfig Config, int StepK>
using Fp4Stages = StageLayout<Config.tile_m * Fp4Weights<StepK>::kRowBytes / 2, Config.tile_n * StepK>;

/// How many values of K have their scales in 16 bytes, as a power of two.
PLUMB_DEVICE int scale_chunk_shift(Format format) { return format == Format::nvfp4 ? 8 : 9; }

struct StepCursor {
  int batch, row, step;

  PLUMB_DEVICE void advance() { ++step; }
};

/// A's boxes, for a tile that no other block shares. `shift` moves it to a group's matrix and rows.
template <int TileM, int StepK, class Weights = Fp4Weights<StepK>>
class CodeBoxes {
 public:
  struct Shift {
    int batch, row;
  };

  PLUMB_DEVICE explicit CodeBoxes(const Weights& weights, RowBands bands = {}, Shift shift = {})
      : weights_(weights), bands_(bands), shift_(shift) {}

  [[nodiscard]] PLUMB_DEVICE StepCursor start(Origin origin, int step) const {
    return {origin.batch + shift_.batch, origin.first.value() + shift_.row, step};
  }
  [[nodiscard]] PLUMB_DEVICE int bytes() const { return count() * weights_.box_rows.value() * Weights::kRowBytes; }
  [[nodiscard]] PLUMB_DEVICE Eviction eviction() const { return weights_.eviction; }

  template <class Visit>
  PLUMB_DEVICE void for_each(const StepCursor& at, Visit visit) const {
    int band = 0;
#pragma unroll 1
    do {
      const int row = bands_.row(at.row, band);
      visit(weights_.codes, band * Constant<RowBands::kRows * StepK / 4>{},
            Tuple{at.batch & weights_.codes_batch_mask, row, at.step * Constant<StepK / 2>{}});
      if constexpr (std::is_same_v<Weights, Fp4Weights<StepK>>) {
        const auto scale_byte = (at.step * StepK >> scale_chunk_shift(weights_.format)) * Constant<16>{};
        visit(weights_.scales, Constant<TileM * StepK / 4>{} + band * Constant<RowBands::kRows * 8>{},
              Tuple{at.batch & weights_.scales_batch_mask, row, scale_byte});
      }
    } while (++band < count());
  }

 private:
  [[nodiscard]] PLUMB_DEVICE int count() const { return bands_.up_gap == 0 ? 1 : TileM / RowBands::kRows; }

  const Weights& weights_;
  RowBands bands_;
  Shift shift_;
};

/// B's boxes.
template <int TileN, int StepK>
class DeepBoxes {
 public:
  PLUMB_DEVICE DeepBoxes(const Pending<FeedMap>& map, FeedGeometry geometry, Share share)
      : map_(map), geometry_(geometry), first_line_(share.part * geometry.box_rows) {}

  [[nodiscard]] PLUMB_DEVICE StepCursor start(Origin origin, int step) const {
    return {origin.batch & geometry_.batch_mask, (origin.first + first_line_).value(), step};
  }
  [[nodiscard]] PLUMB_DEVICE int bytes() const { return geometry_.bytes * (StepK / 64); }
  [[nodiscard]] PLUMB_DEVICE Eviction eviction() const { return geometry_.eviction; }

  template <class Visit>
  PLUMB_DEVICE void for_each(const StepCursor& at, Visit visit) const {
#pragma unroll
    for (int strip = 0; strip < StepK / 64; ++strip) {
      visit(map_, (strip * Constant<TileN>{} + first_line_) * Constant<64>{},
            Tuple{at.batch, at.row, at.step * Constant<StepK>{} + strip * Constant<64>{}});
    }
  }

 private:
  const Pending<FeedMap>& map_;
  FeedGeometry geometry_;
  Multiple<8> first_line_;
};

}  // namespace plumb::detail
