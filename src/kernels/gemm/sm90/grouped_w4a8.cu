// Grouped products of 4-bit weights and FP8 rows, with or without a gate.
#include "kernels/gemm/sm90/w4a8_math.cuh"
#include "kernels/gemm/sm90/word_grouped.cuh"

namespace plumb::detail {
namespace {

template <HopperConfig Config, class Decoder>
class GroupedW4a8Math : public W4a8Multiplier<Config, Decoder> {
  using Base = W4a8Multiplier<Config, Decoder>;
  using Work = GroupedWork<ScaledQueuedWork>;
  using StageRing = Ring<Config.stages>;

 public:
  using Params = GroupedWordFeeds<kFp8Block>;
  using Queued = ScaledQueuedWork;
  using Loader = GroupedWordLoader<Base, kFp8Block, Byte, StripBoxes<Byte>, Decoder::kInt4, kW4a8SpanSteps>;

  PLUMB_DEVICE GroupedW4a8Math(const Params& params, const GridToken& waited, typename Base::Stages stages, int warp)
      : Base(params.weights, waited, stages, warp) {}

  PLUMB_DEVICE void begin(typename Base::Sums& sums, const Work& work) { this->start(sums, weights_of(work)); }

  template <class Epilogue>
  PLUMB_DEVICE void consume(StageRing& ring, typename Base::Sums& sums, const Work& work, int step, int end,
                            Epilogue& /*epilogue*/) {
    this->multiply(ring, sums, work, work.queued.scalings[0], work.queued.scalings[1], step, end,
                   [&](auto& all, auto body) PLUMB_INLINE_LAMBDA {
                     if constexpr (Config.tile_n == kWidestW4a8Tile)
                       with_width<kWidestW4a8Tile, 176, 160, 144, 128, 96, 64>(work.queued.width, all, body);
                     else
                       with_width<kNarrowGroupTile, 32>(work.queued.width, all, body);
                   });
  }
};

struct GroupedW4a8 {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    using Math = GroupedW4a8Math<kW4a8Config<Row>, W4a8Decoder<Row>>;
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
