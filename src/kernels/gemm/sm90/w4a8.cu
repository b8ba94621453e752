// Dense products of 4-bit weights and FP8 rows.
#include "kernels/gemm/sm90/dense.cuh"
#include "kernels/gemm/sm90/w4a8_math.cuh"

namespace plumb::detail {
namespace {

template <HopperConfig Config, class Decoder>
class W4a8Math : public W4a8Multiplier<Config, Decoder> {
  using Base = W4a8Multiplier<Config, Decoder>;

 public:
  using Params = WordFeeds<kFp8Block, Byte>;
  using StageRing = Ring<Config.stages>;
  using Loader = WordLoader<Params, Config.tile_m, kFp8Block, StripBoxes<Byte>, Decoder::kInt4, kW4a8SpanSteps>;

  PLUMB_DEVICE W4a8Math(const Params& params, const GridToken& waited, typename Base::Stages stages, int warp)
      : Base(params.a, waited, stages, warp), params_(params), waited_(waited) {}

  PLUMB_DEVICE void begin(typename Base::Sums& sums, const WorkItem& work) { this->start(sums, {work.a.batch, 0}); }

  template <class Epilogue>
  PLUMB_DEVICE void consume(StageRing& ring, typename Base::Sums& sums, const WorkItem& work, int step, int end,
                            Epilogue& /*epilogue*/) {
    this->multiply(ring, sums, work, params_.scalings[0].open(waited_), params_.scalings[1].open(waited_), step, end,
                   [](auto& all, auto body) PLUMB_INLINE_LAMBDA { body(all); });
  }

 private:
  const Params& params_;
  const GridToken& waited_;
};

struct DenseW4a8 {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    using Math = W4a8Math<kW4a8Config<Row>, W4a8Decoder<Row>>;
    return {hopper_gemm<Math, DenseScheduler, DenseEpilogue<Row>>, Math::kConfig.threads(),
            kHopperSharedBytes<Math, DenseScheduler>};
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::w4a8>(int kernel) {
  return compile_rows<Unit::w4a8, DenseW4a8>(kernel);
}

}  // namespace plumb::detail
