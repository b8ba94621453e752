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
  using Loader = WordLoader<Params, Config.tile_m, StepK, DeepBoxes<Config.tile_n, StepK>, Base::kInt4>;

  PLUMB_DEVICE WordMath(const Params& params, const GridToken& waited, typename Base::Stages stages, int warp)
      : Base(params.a, waited, stages, warp), params_(params), waited_(waited) {}

  PLUMB_DEVICE void begin(typename Base::Sums& sums, const WorkItem& work) {
    this->start(sums, {work.a.batch, 0}, params_.scalings[0].open(waited_), params_.scalings[1].open(waited_), work);
  }

  template <class Epilogue>
  PLUMB_DEVICE void consume(StageRing& ring, typename Base::Sums& sums, const WorkItem& work, int step, int end,
                            Epilogue& /*epilogue*/) const {
    with_order<Config>(params_.permuted, [&]<bool Permuted>() PLUMB_INLINE_LAMBDA {
      this->template multiply_as<Permuted>(params_.type, ring, sums, work.first_step + step, work.first_step + end,
                                           WholeWidth{});
    });
  }

 private:
  const Params& params_;
  const GridToken& waited_;
};

template <template <HopperConfig, int> class Multiplier>
struct DenseByWords {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    constexpr HopperConfig kConfig = kDecodingConfig<Row>;
    using Math = WordMath<Multiplier<kConfig, Row.tile_k>, kConfig, Row.tile_k>;
    using Ending = DenseEpilogue<Row>;
    return {hopper_gemm<Math, DenseScheduler, Ending>, kConfig.threads(), kHopperSharedBytes<Math, DenseScheduler>};
  }
};

}  // namespace plumb::detail
