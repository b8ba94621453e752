// The main loop for two 16-bit operands. A tile is only as wide as B's boxes, and its type and width are a register of
// the instruction, so there is one loop for each pair of layouts.
#pragma once

#include "kernels/gemm/sm100/kernel.cuh"
#include "kernels/gemm/sm90/grouped_loader.cuh"
#include "plumb/gemm/plain_math.cuh"

namespace plumb::detail::sm100 {

/// What a tile is made from.
struct Sources {
  const Pending<FeedMap>&a, &b;
  FeedGeometry boxes_a, boxes_b;
  RowBands bands;

  /// Of both blocks together. Each takes whole strips of an N-major B.
  [[nodiscard]] PLUMB_DEVICE Multiple<16> cols() const {
    return (boxes_b.major == Major::k ? boxes_b.box_rows.value() >> 3 : 8 * ((boxes_b.strips + 1) >> 1)) *
           Constant<16>{};
  }
};

PLUMB_DEVICE Sources sources_of(const Feeds<Feed>& feeds, const WorkItem& /*work*/, const GridToken& /*waited*/) {
  return {feeds.a.map, feeds.b.map, feeds.a.geometry, feeds.b.geometry, {}};
}

PLUMB_DEVICE Sources sources_of(const GroupedFeeds& feeds, const GroupedWork<QueuedWork>& work,
                                const GridToken& waited) {
  const auto maps = (feeds.table.open(waited).maps + 2 * work.queued.group).as<Pending<FeedMap>>();
  return {object_at(maps), object_at(maps + 1), work.queued.feeds[0], work.queued.feeds[1], feeds.bands};
}

template <KernelRow Row, class Params>
class PlainLoop {
  using Stages = StageLayout<Row.tile_m * Row.tile_k, Row.tile_n / 2 * Row.tile_k>;

 public:
  static constexpr int kStages = Row.stages;
  static constexpr int kCols = Row.tile_n;
  using Stage = SharedTile<Half, Row.tile_m + kCols / 2, Row.tile_k>;
  using Pipeline = PairPipeline<kStages, kCols>;
  using Queued = QueuedWork;

  PLUMB_DEVICE PlainLoop(const Params& params, const GridToken& waited, SharedMember<Stage[kStages]> stages,
                         Pipeline& pipeline)
      : params_(params), waited_(waited), stages_{stages.first}, pipeline_(pipeline) {}

  /// A group's maps are not known before the grid wait.
  PLUMB_DEVICE static void prefetch([[maybe_unused]] const Params& params) {
    if constexpr (Row.runs == kDense) {
      prefetch_map(params.a.map);
      prefetch_map(params.b.map);
    }
  }

  template <class Work>
  PLUMB_DEVICE void load(const Work& work) const {
    const Sources from = sources_of(params_, work, waited_);
    const Multiple<16> cols = from.cols();
    const auto strips = [](const Pending<FeedMap>& map, FeedGeometry boxes, Major major, int count) {
      boxes.major = major;
      boxes.strips = major == Major::k ? 1 : count;
      return StripBoxes<Half>(map, boxes, {.part = 0});
    };
    const auto beside = [&](const auto& a, Major major_b) PLUMB_INLINE_LAMBDA {
      load_steps(a, strips(from.b, from.boxes_b, major_b, cols.value() >> 7), cols, work);
    };
    if (Row.may_gate() && from.bands.up_gap != 0)
      return beside(BandBoxes<Half, Row.tile_m, RowBands::kRows>(from.a, from.bands, from.boxes_a.eviction),
                    from.boxes_b.major);
    // The commonest layouts, as constants.
    if (from.boxes_a.major == Major::k && from.boxes_b.major == Major::k)
      return beside(strips(from.a, from.boxes_a, Major::k, 1), Major::k);
    beside(strips(from.a, from.boxes_a, from.boxes_a.major, from.boxes_a.strips), from.boxes_b.major);
  }

  template <class Work>
  PLUMB_DEVICE void multiply(const Work& work) const {
    const Sources from = sources_of(params_, work, waited_);
    const PairForm form{params_.type, from.cols()};
    const auto beside = [&]<Major B>() PLUMB_INLINE_LAMBDA {
      if (from.boxes_a.major == Major::k) return multiply_steps<Major::k, B>(form, work.steps);
      multiply_steps<Major::mn, B>(form, work.steps);
    };
    if constexpr (kCols % Row.strip_cols() == 0) {
      if (from.boxes_b.major == Major::mn) return beside.template operator()<Major::mn>();
    }
    beside.template operator()<Major::k>();
  }

  PLUMB_DEVICE void read(Accumulator<kCols>& sums, const WorkItem& work) const {
    pipeline_.read([&](const FinishedSums<kCols>& finished)
                       PLUMB_INLINE_LAMBDA { sums = finished.template load<kCols>(0, work.output.cols); });
  }

 private:
  template <class BoxesA>
  PLUMB_DEVICE void load_steps(const BoxesA& a, const StripBoxes<Half>& b, Multiple<16> cols,
                               const WorkItem& work) const {
    const auto own_half = ptx::cluster_rank() * (cols.value() >> 4) * Constant<8>{};
    auto at_a = a.start(work.a, work.first_step);
    auto at_b = b.start({work.b.batch, work.b.first + own_half}, work.first_step);
    const int bytes = a.bytes() + cols.value() * Row.tile_k;
    const std::uint64_t policy_a = l2_policy(a.eviction()), policy_b = l2_policy(b.eviction());
    int steps = work.steps;
#pragma unroll 1
    do {
      const auto filling = pipeline_.acquire(bytes);
      a.for_each(at_a, [&](const auto& map, auto offset, auto origin) {
        tma_load_box(stages_.a(filling.stage) + offset, map.open(waited_), origin, filling.barrier, policy_a);
      });
      b.for_each(at_b, [&](const auto& map, auto offset, auto origin) {
        tma_load_box(stages_.b(filling.stage) + offset, map.open(waited_), origin, filling.barrier, policy_b);
      });
      at_a.advance();
      at_b.advance();
    } while (--steps > 0);
  }

  /// As [Extent, K].
  template <Major Contiguous, int Extent>
  PLUMB_DEVICE static auto operand(StagePtr memory) {
    const OperandTile<Contiguous, Extent> tile(memory);
    if constexpr (Contiguous == Major::k) {
      return tile;
    } else {
      return transposed(tile);
    }
  }

  template <Major A, Major B>
  PLUMB_DEVICE void multiply_steps(PairForm form, int steps) const {
    pipeline_.multiply(steps, [&](OpenSums<kCols>& sums, int stage) PLUMB_INLINE_LAMBDA {
      sums.add_product(operand<A, Row.tile_m>(stages_.a(stage)), operand<B, kCols / 2>(stages_.b(stage)), form);
    });
  }

  const Params& params_;
  const GridToken& waited_;
  Stages stages_;
  Pipeline& pipeline_;
};

}  // namespace plumb::detail::sm100
