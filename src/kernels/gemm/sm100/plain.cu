// The main loop for two 16-bit operands. Type and width are a register of the instruction, so there is one loop for
// each pair of layouts.
#include "kernels/gemm/sm100/tile_loader.cuh"

namespace plumb::detail {
namespace sm100 {

template <KernelRow Row, class Params>
class PlainLoop : public TileLoader<Row, Params, Half> {
  using Base = TileLoader<Row, Params, Half>;
  using Base::params_, Base::pipeline_, Base::stages_;
  static constexpr int kCols = Row.tile_n;

 public:
  using Queued = QueuedWork;
  static constexpr int kScaleWarps = 0;
  static constexpr int kSpareBytes = 0;

  PLUMB_DEVICE PlainLoop(const Params& params, const GridToken& waited, typename Base::Memory stages, Scratch /*spare*/,
                         typename Base::Pipeline& pipeline)
      : Base(params, waited, stages, pipeline) {}

  template <class Work>
  PLUMB_DEVICE void multiply(const Work& work) const {
    const Sources<Half> from = this->sources(work);
    const HalfForm form{params_.type, from.cols()};
    const auto beside = [&]<Major B>() PLUMB_INLINE_LAMBDA {
      if (from.boxes_a.major == Major::k) return multiply_steps<Major::k, B>(form, work.steps);
      multiply_steps<Major::mn, B>(form, work.steps);
    };
    if constexpr (kCols % Row.strip_cols() == 0) {
      if (from.boxes_b.major == Major::mn) return beside.template operator()<Major::mn>();
    }
    beside.template operator()<Major::k>();
  }

  PLUMB_DEVICE void read(Accumulator<kCols>& sums, const WorkItem& work, int /*first_row*/) const {
    pipeline_.read([&](const FinishedSums<kCols>& finished)
                       PLUMB_INLINE_LAMBDA { sums = finished.template load<kCols>(0, work.output.cols); });
  }

 private:
  template <Major A, Major B>
  PLUMB_DEVICE void multiply_steps(HalfForm form, int steps) const {
    pipeline_.multiply(steps, [&](OpenSums<kCols>& sums, int stage) PLUMB_INLINE_LAMBDA {
      sums.add_product(operand<A, Row.tile_m>(stages_.a(stage)), operand<B, kCols / 2>(stages_.b(stage)), form);
    });
  }
};

}  // namespace sm100

template <>
const AnyEntry& entry_in<Unit::sm100_plain>(int kernel) {
  return compile_rows<Unit::sm100_plain, sm100::Kernels<sm100::PlainLoop>>(kernel);
}

}  // namespace plumb::detail
