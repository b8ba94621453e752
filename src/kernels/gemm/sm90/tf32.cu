// TF32 on wgmma. TMA rounds the operands as it loads them, and the consumers round those that are gathered.
#include "kernels/gemm/sm90/float_math.cuh"

namespace plumb::detail {
namespace {

struct Tf32Text {
  static constexpr char kOpcode[] = "k8.f32.tf32.tf32";
  static constexpr char kModifiers[] = ",1,1";
};

template <HopperConfig Config, template <class, class> class Source>
class Tf32Math : public FloatMath<Tf32, Config, Source> {
  using Base = FloatMath<Tf32, Config, Source>;
  static_assert(Config.tile_n <= kFloatStepK * Config.consumer_warps(), "a warp transposes one strip");

 public:
  using Base::Base;
  using typename Base::Sums;

  /// The first wgmma overwrites the sums, but a group may have none.
  PLUMB_DEVICE static void begin(Sums& sums, const WorkItem& /*work*/) {
    if (Source<Tf32, typename Base::Stages>::kGrouped) sums = {};
  }

  /// A step is prepared while the one before is multiplied.
  template <class Work, class Epilogue>
  PLUMB_DEVICE void consume(Ring<Config.stages>& ring, Sums& sums, const Work& work, int step, int end,
                            Epilogue& /*epilogue*/) {
    if (!this->source_.start(work)) return;
    int stage = ring.wait();
    alternate(prepare(stage, work), [&](FloatRows<Tf32>& a, FloatRows<Tf32>& next) PLUMB_INLINE_LAMBDA {
      if (rewrites_b()) Team{Config.consumer_warps(), 0, Base::kConsumerBarrier}.publish();
#pragma unroll
      for (int i = 0; i < 16; ++i) ptx::pin(a.at[i / 4].words[i % 4]);
      const SharedTile<Half, Config.tile_n, 2 * kFloatStepK> b(this->b_of(stage).template as<Half>());
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < kFloatStepK / 8; ++k)
        ptx::wgmma<Tf32Text>(sums.words, a.at[k].words, describe<Major::k>(b, Constant<0>{}, k).bits, step + k > 0);
      wgmma_commit();
      const int multiplied = stage;
      if (++step < end) {
        stage = ring.wait();
        next = prepare(stage, work);
      }
      wgmma_finish(sums);
      ring.release(multiplied);
      return step < end;
    });
  }

 private:
  [[nodiscard]] PLUMB_DEVICE bool rewrites_b() const { return !this->b_along_k() || !this->by_tma(1); }

  template <int Count>
  PLUMB_DEVICE static void round(Fragment<Tf32, Count>& values) {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      values.set_word(i, __float_as_uint(ptx::round_to_tf32(__uint_as_float(values.word(i)))));
  }

  /// A strip of an N-major B takes the same bytes as its transpose does, so a warp turns one in place.
  [[nodiscard]] PLUMB_DEVICE FloatRows<Tf32> prepare(int stage, const WorkItem& work) const {
    const int first = kFloatStepK * this->warp();
    if (rewrites_b() && first < work.output.cols) {
      const int col = first + ptx::lane_index();
      const auto line = typename Base::template AlongK<Config.tile_n>(this->b_of(stage)).at(col, Constant<0>{});
      Fragment<Tf32, kFloatStepK> column;
      if (this->b_along_k()) {
#pragma unroll
        for (int i = 0; i < kFloatStepK / 4; ++i) column.set_run(i, load<4>(line ^ i * Constant<4>{}));
      } else {
        column = this->template read_column<kFloatStepK>(stage, col, {});
      }
      if (!this->by_tma(1)) round(column);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kFloatStepK / 4; ++i) store(line ^ i * Constant<4>{}, column.template run<4>(i));
    }
    FloatRows<Tf32> rows = this->read_rows(stage);
    if (!this->by_tma(0)) {
#pragma unroll
      for (auto& four : rows.at) round(four);
    }
    return rows;
  }
};

struct Tf32Kernels {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    return compile_float_kernel<Row, Tf32Math, HopperConfig{Row.tile_m, Row.tile_n, Row.stages, Row.scratch_bytes()}>();
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::tf32>(int kernel) {
  return compile_rows<Unit::tf32, Tf32Kernels>(kernel);
}

}  // namespace plumb::detail
