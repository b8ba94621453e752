// Grouped products of 4-bit weights and FP8 rows, with or without a gate.
#include "kernels/gemm/sm90/w4a8_math.cuh"
#include "kernels/gemm/sm90/word_grouped.cuh"

namespace plumb::detail {
namespace {

template <HopperConfig Config, int StepK, class Decoder>
class GroupedW4a8Math : public W4a8Multiplier<Config, StepK, Decoder> {
  using Base = W4a8Multiplier<Config, StepK, Decoder>;
  using Work = GroupedWork<ScaledQueuedWork>;
  using StageRing = Ring<Config.stages>;

 public:
  using Params = GroupedWordFeeds<StepK>;
  using Queued = ScaledQueuedWork;

  struct Loader : GroupedWordLoader<Base, StepK, Byte, Fp8RowBoxes<Config.tile_n, StepK>, Decoder::kInt4> {
    PLUMB_DEVICE static void load_as_warp(const Params& params, const Work& work, typename Base::Stages stages,
                                          StageRing& ring) {
      typename Base::ScaleLoader(params.weights, weights_of(work), params.groups.bands, work, stages)
          .run(ring, [&](const GridToken& /*waited*/, int operand) -> const Scaling& {
            return work.queued.scalings[operand];
          });
    }
  };

  PLUMB_DEVICE GroupedW4a8Math(const Params& params, const GridToken& waited, typename Base::Stages stages, int warp)
      : Base(params.weights, waited, stages, warp) {}

  template <class Epilogue>
  PLUMB_DEVICE void consume(StageRing& ring, typename Base::Sums& sums, const Work& work, int step, int end,
                            Epilogue& /*epilogue*/) {
    if (work.steps == 0) return;
    if (step == 0) this->start(ring, work, weights_of(work));
    this->multiply(ring, sums, work, step, end, [&](auto& all, auto body) PLUMB_INLINE_LAMBDA {
      if constexpr (Config.tile_n == kWidestW4a8Tile) {
        with_width<kWidestW4a8Tile, 176, 160, 144, 128, 96>(work.queued.width, all, body);
      } else if constexpr (Config.tile_n > kNarrowGroupTile) {
        with_width<Config.tile_n, 96, 80, 64, 32>(work.queued.width, all, body);
      } else {
        with_width<kNarrowGroupTile, 48, 32, 16>(work.queued.width, all, body);
      }
    });
  }
};

struct GroupedW4a8 {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    using Math = GroupedW4a8Math<kW4a8Config<Row>, Row.tile_k, W4a8Decoder<Row>>;
    using Scheduler = GroupScheduler<typename Math::Queued>;
    return {hopper_gemm<Math, Scheduler, GroupedEpilogue<Row.tile_n, Row.scratch_bytes(), true>>,
            Math::kConfig.threads(), kHopperSharedBytes<Math, Scheduler>};
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::grouped_w4a8>(int kernel) {
  return compile_rows<Unit::grouped_w4a8, GroupedW4a8>(kernel);
}

}  // namespace plumb::detail
