// Grouped products of WordWeights, with or without a gate.
#pragma once

#include "kernels/gemm/sm90/grouped.cuh"
#include "kernels/gemm/sm90/word_stages.cuh"

namespace plumb::detail {

PLUMB_DEVICE WeightsOrigin weights_of(const GroupedWork<ScaledQueuedWork>& work) {
  return {work.queued.group, static_cast<int>(work.queued.scalings[0].first_row)};
}

/// The rows beside the weights are of `T`, and come in `RowBoxes`.
template <class Multiplier, int StepK, class T, class RowBoxes, bool Int4>
struct GroupedWordLoader {
  using Params = GroupedWordFeeds<StepK>;
  using Work = GroupedWork<ScaledQueuedWork>;
  using Stages = Multiplier::Stages;
  using StageRing = Ring<Multiplier::kConfig.stages>;
  static constexpr int kWriters = 3;
  static constexpr int kWarpWriters = 1;

  PLUMB_DEVICE static void prefetch(const Params& params, int writer, const Pending<GroupTable>& /*table*/) {
    if (writer == 0) prefetch_map(params.weights.codes);
  }

  PLUMB_DEVICE static void load(const Params& params, int writer, const Work& work, Stages stages, StageRing& ring) {
    const Share share = share_of(params.groups.cluster, writer == 0);
    if (writer == 0) {
      const auto [batch, row] = weights_of(work);
      const CodeBoxes<kGroupTileM, StepK, WordWeights<StepK>> boxes(params.weights, params.groups.bands, {batch, row});
      return load_steps(boxes, true, share, work, stages, ring);
    }
    const RowBoxes boxes(group_map<T>(params.groups, work.queued.group, 1), work.queued.feeds[1], share);
    load_steps(boxes, false, share, work, stages, ring);
  }

  PLUMB_DEVICE static void load_as_warp(const Params& params, const Work& work, Stages stages, StageRing& ring) {
    load_words<Int4>(params.weights, weights_of(work), params.groups.bands, work, stages, ring);
  }
};

/// `Base` is Int4Multiplier or Fp4WordMultiplier.
template <class Base, HopperConfig Config, int StepK>
class GroupedWordMath : public Base {
  using Work = GroupedWork<ScaledQueuedWork>;
  using StageRing = Ring<Config.stages>;

 public:
  using Params = GroupedWordFeeds<StepK>;
  using Queued = ScaledQueuedWork;
  using Loader = GroupedWordLoader<Base, StepK, Half, DeepBoxes<Config.tile_n, StepK>, Base::kInt4>;

  PLUMB_DEVICE GroupedWordMath(const Params& params, const GridToken& waited, typename Base::Stages stages, int warp)
      : Base(params.weights, waited, stages, warp), params_(params) {}

  PLUMB_DEVICE void begin(typename Base::Sums& sums, const Work& work) {
    this->start(sums, weights_of(work), work.queued.scalings[0], work.queued.scalings[1], work);
  }

  template <class Epilogue>
  PLUMB_DEVICE void consume(StageRing& ring, typename Base::Sums& sums, const Work& work, int step, int end,
                            Epilogue& /*epilogue*/) const {
    if (work.steps == 0) return;
    with_grouped_order<Config>(params_.groups, [&]<bool Permuted>() PLUMB_INLINE_LAMBDA {
      this->template multiply_as<Permuted>(params_.groups.type, ring, sums, step, end,
                                           DecodingWidth{work.queued.width});
    });
  }

 private:
  const Params& params_;
};

template <template <HopperConfig, int> class Multiplier>
struct GroupedByWords {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    constexpr HopperConfig kConfig = kDecodingConfig<Row>;
    using Math = GroupedWordMath<Multiplier<kConfig, Row.tile_k>, kConfig, Row.tile_k>;
    using Scheduler = GroupScheduler<typename Math::Queued>;
    return {hopper_gemm<Math, Scheduler, GroupedEpilogue<Row.tile_n, kConfig.scratch_bytes, true>>, kConfig.threads(),
            kHopperSharedBytes<Math, Scheduler>};
  }
};

}  // namespace plumb::detail
