// Dense products of WordWeights.
#pragma once

#include "kernels/gemm/params.hpp"
#include "kernels/gemm/sm90/dense.cuh"
#include "kernels/gemm/sm90/word_stages.cuh"

namespace plumb::detail {

/// `Base` is Int4Multiplier or Fp4WordMultiplier.
template <class Base, HopperConfig Config, int StepK>
class WordMath : public Base {
 public:
  using Params = WordFeeds<StepK>;
  using StageRing = Ring<Config.stages>;

  struct Loader {
    static constexpr int kWriters = 3;
    static constexpr int kWarpWriters = 1;

    PLUMB_DEVICE static void prefetch(const Params& params, int writer, const DenseSchedule& schedule) {
      with_boxes(params, writer, [&](const auto& boxes, Share /*share*/) {
        prefetch_boxes(boxes, writer == 0, params.prefetch_steps, schedule);
      });
    }

    PLUMB_DEVICE static void load(const Params& params, int writer, const WorkItem& work, typename Base::Stages stages,
                                  StageRing& ring) {
      with_boxes(params, writer,
                 [&](const auto& boxes, Share share) { load_steps(boxes, writer == 0, share, work, stages, ring); });
    }

    PLUMB_DEVICE static void load_as_warp(const Params& params, const WorkItem& work, typename Base::Stages stages,
                                          StageRing& ring) {
      load_words<Base::kInt4>(params.a, {work.a.batch, 0}, {}, work, stages, ring);
    }

    template <class Body>
    PLUMB_DEVICE static void with_boxes(const Params& params, int writer, Body body) {
      if (writer == 0) return body(CodeBoxes<Config.tile_m, StepK, WordWeights<StepK>>(params.a), Share{0, 1, 0});
      const Share share = share_of(params.cluster, false);
      body(DeepBoxes<Config.tile_n, StepK>(params.b.map, params.b.geometry, share), share);
    }
  };

  PLUMB_DEVICE WordMath(const Params& params, const GridToken& waited, typename Base::Stages stages, int warp)
      : Base(params.a, waited, stages, warp), params_(params), waited_(waited) {}

  PLUMB_DEVICE void begin(typename Base::Sums& sums, const WorkItem& work) {
    this->start(sums, {work.a.batch, 0}, params_.scalings[0].open(waited_), params_.scalings[1].open(waited_), work);
  }

  template <class Epilogue>
  PLUMB_DEVICE void consume(StageRing& ring, typename Base::Sums& sums, const WorkItem& work, int step, int end,
                            Epilogue& /*epilogue*/) const {
    this->multiply_as(params_.type, ring, sums, work.first_step + step, work.first_step + end);
  }

 private:
  const Params& params_;
  const GridToken& waited_;
};

template <template <HopperConfig, int> class Multiplier>
struct DenseByWords {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    // At 128 columns, the decoded weights take as many registers as a second set of sums would.
    constexpr HopperConfig kConfig{.tile_m = Row.tile_m,
                                   .tile_n = Row.tile_n,
                                   .stages = Row.stages,
                                   .scratch_bytes = Row.scratch_bytes(),
                                   .accumulators = Row.tile_n == 128 ? 2 : 1};
    using Math = WordMath<Multiplier<kConfig, Row.tile_k>, kConfig, Row.tile_k>;
    using Ending = DenseEpilogue<Row>;
    return {hopper_gemm<Math, DenseScheduler, Ending>, kConfig.threads(), kHopperSharedBytes<Math, DenseScheduler>};
  }
};

}  // namespace plumb::detail
