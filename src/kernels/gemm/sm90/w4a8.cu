// Dense products of 4-bit weights and FP8 rows.
#include "kernels/gemm/sm90/dense.cuh"
#include "kernels/gemm/sm90/w4a8_math.cuh"

namespace plumb::detail {
namespace {

template <HopperConfig Config, int StepK, class Decoder>
class W4a8Math : public W4a8Multiplier<Config, StepK, Decoder> {
  using Base = W4a8Multiplier<Config, StepK, Decoder>;

 public:
  using Params = WordFeeds<StepK, Byte>;
  using StageRing = Ring<Config.stages>;

  struct Loader
      : CodeLoader<Params, CodeBoxes<Config.tile_m, StepK, WordWeights<StepK>>, Fp8RowBoxes<Config.tile_n, StepK>> {
    static constexpr int kWriters = 3;
    static constexpr int kWarpWriters = 1;

    PLUMB_DEVICE static void load_as_warp(const Params& params, const WorkItem& work, typename Base::Stages stages,
                                          StageRing& ring) {
      typename Base::ScaleLoader(params.a, {work.a.batch, 0}, {}, work, stages)
          .run(ring, [&](const GridToken& waited, int operand) -> const Scaling& {
            return params.scalings[operand].open(waited);
          });
    }
  };

  PLUMB_DEVICE W4a8Math(const Params& params, const GridToken& waited, typename Base::Stages stages, int warp)
      : Base(params.a, waited, stages, warp) {}

  template <class Epilogue>
  PLUMB_DEVICE void consume(StageRing& ring, typename Base::Sums& sums, const WorkItem& work, int step, int end,
                            Epilogue& /*epilogue*/) {
    if (step == 0) this->start(ring, work, {work.a.batch, 0});
    this->multiply(ring, sums, work, step, end, [](auto& all, auto body) PLUMB_INLINE_LAMBDA { body(all); });
  }
};

struct DenseW4a8 {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    using Math = W4a8Math<kW4a8Config<Row>, Row.tile_k, W4a8Decoder<Row>>;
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
