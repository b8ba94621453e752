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

/// A dense product's two writers: of A's `Codes`, and of B's `Rows`.
template <class Params, class Codes, class Rows>
struct CodeLoader {
  static constexpr int kWriters = 2;
  static constexpr int kWarpWriters = 0;

  PLUMB_DEVICE static void prefetch(const Params& params, int writer, const DenseSchedule& schedule) {
    with_boxes(params, writer, [&](const auto& boxes, Share /*share*/) {
      prefetch_boxes(boxes, writer == 0, params.prefetch_steps, schedule);
    });
  }

  template <class Stages, class StageRing>
  PLUMB_DEVICE static void load(const Params& params, int writer, const WorkItem& work, Stages stages,
                                StageRing& ring) {
    with_boxes(params, writer,
               [&](const auto& boxes, Share share) { load_steps(boxes, writer == 0, share, work, stages, ring); });
  }

 private:
  template <class Body>
  PLUMB_DEVICE static void with_boxes(const Params& params, int writer, Body body) {
    if (writer == 0) return body(Codes(params.a), Share{0, 1, 0});
    const Share share = share_of(params.cluster, false);
    body(Rows(params.b.map, params.b.geometry, share), share);
  }
};

}  // namespace plumb::detail
