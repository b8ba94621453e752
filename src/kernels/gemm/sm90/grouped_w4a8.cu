// Grouped products of 4-bit weights and FP8 rows, with or without a gate.
#include "kernels/gemm/sm90/grouped.cuh"
#include "kernels/gemm/sm90/w4a8_math.cuh"

namespace plumb::detail {
namespace {

template <HopperConfig Config, class Decoder>
class GroupedW4a8Math : public W4a8Multiplier<Config, Decoder> {
  using Base = W4a8Multiplier<Config, Decoder>;
  using Work = GroupedWork<ScaledQueuedWork>;
  using StageRing = Ring<Config.stages>;

  PLUMB_DEVICE static WeightsOrigin weights_of(const Work& work) {
    return {work.queued.group, static_cast<int>(work.queued.scalings[0].first_row)};
  }

 public:
  using Params = GroupedWordFeeds<kFp8Block>;
  using Queued = ScaledQueuedWork;

  struct Loader {
    static constexpr int kWriters = 3;
    static constexpr int kWarpWriters = 1;

    PLUMB_DEVICE static void prefetch(const Params& params, int writer, const Pending<GroupTable>& /*table*/) {
      if (writer == 0) prefetch_map(params.weights.codes);
    }

    PLUMB_DEVICE static void load(const Params& params, int writer, const Work& work, typename Base::Stages stages,
                                  StageRing& ring) {
      const Share share = share_of(params.groups.cluster, writer == 0);
      if (writer == 0) {
        const auto [batch, row] = weights_of(work);
        const CodeBoxes<kGroupTileM, kFp8Block, WordWeights<kFp8Block>> boxes(params.weights, params.groups.bands,
                                                                              {batch, row});
        return load_steps(boxes, true, share, work, stages, ring);
      }
      const StripBoxes<Byte> boxes(group_map<Byte>(params.groups, work.queued.group, 1), work.queued.feeds[1], share);
      load_steps(boxes, false, share, work, stages, ring);
    }

    PLUMB_DEVICE static void load_as_warp(const Params& params, const Work& work, typename Base::Stages stages,
                                          StageRing& ring) {
      load_words<Decoder::kInt4, kW4a8SpanSteps>(params.weights, weights_of(work), params.groups.bands, work, stages,
                                                 ring);
    }
  };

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
