// The loading thread's part of the main loops for 16-bit and FP8 operands. A tile is only as wide as B's boxes.
#pragma once

#include "kernels/gemm/sm100/kernel.cuh"
#include "kernels/gemm/sm90/grouped_loader.cuh"
#include "plumb/gemm/plain_math.cuh"

namespace plumb::detail::sm100 {

/// What a tile is made from.
template <class T>
struct Sources {
  const Pending<FeedMapOf<T>>&a, &b;
  FeedGeometry boxes_a, boxes_b;
  RowBands bands;

  /// Of both blocks together. Each takes whole strips of an N-major B.
  [[nodiscard]] PLUMB_DEVICE Multiple<16> cols() const {
    return (boxes_b.major == Major::k ? boxes_b.box_rows.value() >> 3 : 8 * ((boxes_b.strips + 1) >> 1)) *
           Constant<16>{};
  }
};

/// A block's boxes of an operand whose layout is a constant: one along K, or up to `MostStrips` across it.
template <class T, Major Contiguous, int MostStrips>
class FixedBoxes {
 public:
  PLUMB_DEVICE FixedBoxes(const Pending<FeedMapOf<T>>& map, FeedGeometry geometry, int strips)
      : map_(map), geometry_(geometry), strips_(strips) {}

  [[nodiscard]] PLUMB_DEVICE Cursor<T> start(Origin origin, int step) const {
    return {Contiguous, origin, geometry_.batch_mask, step};
  }
  [[nodiscard]] PLUMB_DEVICE int bytes() const { return geometry_.bytes; }
  [[nodiscard]] PLUMB_DEVICE Eviction eviction() const { return geometry_.eviction; }

  template <class Visit>
  PLUMB_DEVICE void for_each(const Cursor<T>& at, Visit visit) const {
#pragma unroll
    for (int strip = 0; strip < (Contiguous == Major::k ? 1 : MostStrips); ++strip) {
      if (strip > 0 && strip >= strips_) break;
      const auto across = strip * Constant<64>{};
      visit(map_, across * Constant<64>{}, Tuple{at.batch, at.line, (at.along + across) * Constant<2 / sizeof(T)>{}});
    }
  }

 private:
  const Pending<FeedMapOf<T>>& map_;
  FeedGeometry geometry_;
  int strips_;
};

PLUMB_DEVICE const auto& feeds_in(const Feeds<Feed>& params) { return params; }
PLUMB_DEVICE const auto& feeds_in(const Fp8Feeds& params) { return params.tma; }

/// A stage holds 128 bytes of K, and offsets count pairs of bytes whatever `T` is.
template <KernelRow Row, class Params, class T>
class TileLoader {
 public:
  static constexpr KernelRow kRow = Row;
  using Stage = SharedTile<Half, Row.tile_m + Row.tile_n / 2, 64>;
  using Memory = SharedMember<Stage[Row.stages]>;
  using Pipeline = PairPipeline<Row.stages, Row.tile_n>;

  PLUMB_DEVICE TileLoader(const Params& params, const GridToken& waited, Memory stages, Pipeline& pipeline)
      : params_(params), waited_(waited), stages_{stages.first}, pipeline_(pipeline) {}

  /// A group's maps are not known before the grid wait.
  PLUMB_DEVICE static void prefetch([[maybe_unused]] const Params& params) {
    if constexpr (Row.runs == kDense) {
      prefetch_map(feeds_in(params).a.map);
      prefetch_map(feeds_in(params).b.map);
    }
  }

  template <class Work>
  PLUMB_DEVICE void load(const Work& work) const {
    const Sources<T> from = sources(work);
    const Multiple<16> cols = from.cols();
    const auto beside = [&](const auto& a) PLUMB_INLINE_LAMBDA {
      with_boxes<Row.tile_n / 2>(from.b, from.boxes_b, cols.value() >> 7,
                                 [&](const auto& b) PLUMB_INLINE_LAMBDA { load_steps(a, b, cols, work); });
    };
    if (Row.may_gate() && from.bands.up_gap != 0)
      return beside(BandBoxes<T, Row.tile_m, RowBands::kRows>(from.a, from.bands, from.boxes_a.eviction));
    with_boxes<Row.tile_m>(from.a, from.boxes_a, from.boxes_a.strips, beside);
  }

 protected:
  template <class Work>
  [[nodiscard]] PLUMB_DEVICE Sources<T> sources([[maybe_unused]] const Work& work) const {
    if constexpr (Row.runs == kDense) {
      const auto& feeds = feeds_in(params_);
      return {feeds.a.map, feeds.b.map, feeds.a.geometry, feeds.b.geometry, {}};
    } else {
      const auto slots = params_.table.open(waited_).maps + 2 * work.queued.group;
      const auto maps = slots.template as<Pending<FeedMapOf<T>>>();
      return {object_at(maps), object_at(maps + 1), work.queued.feeds[0], work.queued.feeds[1], params_.bands};
    }
  }

  const Params& params_;
  const GridToken& waited_;
  StageLayout<Row.tile_m * 64, Row.tile_n / 2 * 64> stages_;
  Pipeline& pipeline_;

 private:
  /// Each layout gets its own loop, which is a third shorter than one for all. A block holds `Extent` rows.
  template <int Extent, class Body>
  PLUMB_DEVICE static void with_boxes(const Pending<FeedMapOf<T>>& map, FeedGeometry boxes, int strips, Body body) {
    if constexpr (sizeof(T) == 2 && Extent % 64 == 0) {
      if (boxes.major == Major::mn) return body(FixedBoxes<T, Major::mn, Extent / 64>(map, boxes, strips));
    }
    body(FixedBoxes<T, Major::k, 1>(map, boxes, 1));
  }

  template <class BoxesA, class BoxesB>
  PLUMB_DEVICE void load_steps(const BoxesA& a, const BoxesB& b, Multiple<16> cols, const WorkItem& work) const {
    const auto own_half = ptx::cluster_rank() * (cols.value() >> 4) * Constant<8>{};
    auto at_a = a.start(work.a, work.first_step);
    auto at_b = b.start({work.b.batch, work.b.first + own_half}, work.first_step);
    const int bytes = a.bytes() + cols.value() / 2 * 128;
    const std::uint64_t policy_a = l2_policy(a.eviction()), policy_b = l2_policy(b.eviction());
    int steps = work.steps;
#pragma unroll 1
    do {
      const auto filling = pipeline_.acquire(bytes);
      const auto into = [&](StagePtr tile, std::uint64_t policy) {
        return [&, tile, policy](const auto& map, auto offset, auto origin) {
          tma_load_box((tile + offset).template as<T>(), map.open(waited_), origin, filling.barrier, policy);
        };
      };
      a.for_each(at_a, into(stages_.a(filling.stage), policy_a));
      b.for_each(at_b, into(stages_.b(filling.stage), policy_b));
      at_a.advance();
      at_b.advance();
    } while (--steps > 0);
  }
};

}  // namespace plumb::detail::sm100
