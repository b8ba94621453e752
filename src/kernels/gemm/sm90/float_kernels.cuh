// Where the main loops for 32-bit operands find their tiles, in a dense product and in groups, and how a row of the
// kernel table becomes one of them.
#pragma once

#include "kernels/gemm/sm90/float_loader.cuh"
#include "kernels/gemm/sm90/grouped_loader.cuh"
#include "plumb/gemm/dense_scheduler.cuh"
#include "plumb/gemm/finish_warp.cuh"
#include "plumb/gemm/hopper_kernel.cuh"
#include "plumb/tile/wgmma.cuh"

namespace plumb::detail {

template <class T, class Stages>
class DenseFloats {
 public:
  using Loader = FloatLoader<T, Stages>;
  using Params = typename Loader::Params;
  static constexpr bool kGrouped = false;

  PLUMB_DEVICE explicit DenseFloats(const Params& params) : params_(params) {}

  [[nodiscard]] PLUMB_DEVICE bool along_k(int operand) const {
    return (operand == 0 ? params_.tma.a : params_.tma.b).geometry.major == Major::k;
  }
  [[nodiscard]] PLUMB_DEVICE bool by_tma(int operand) const { return !params_.gathers[operand]; }

  /// False if the tile has no steps.
  PLUMB_DEVICE static bool start(const WorkItem& /*work*/) { return true; }

 private:
  const Params& params_;
};

template <class T, class Stages>
class GroupedFloats {
 public:
  using Loader = GroupedLoader<T, false>;
  using Params = GroupedFeeds;
  static constexpr bool kGrouped = true;

  PLUMB_DEVICE explicit GroupedFloats(const Params& /*params*/) {}

  [[nodiscard]] PLUMB_DEVICE bool along_k(int operand) const { return along_k_[operand]; }
  PLUMB_DEVICE static bool by_tma(int /*operand*/) { return true; }

  PLUMB_DEVICE bool start(const GroupedWork<QueuedWork>& work) {
    along_k_[0] = work.queued.feeds[0].major == Major::k;
    along_k_[1] = work.queued.feeds[1].major == Major::k;
    return work.steps > 0;
  }

 private:
  bool along_k_[2] = {};
};

/// An FP32 result is never written in the background, so this leaves the main loop all the registers.
template <int Cols, class OwnParams>
class FloatEpilogue {
 public:
  using Params = OwnParams;

  PLUMB_DEVICE FloatEpilogue(const Params& params, const GridToken& waited, WarpRows rows, Scratch scratch)
      : params_(params), waited_(waited), rows_(rows), scratch_(scratch.as<float>()) {}

  PLUMB_DEVICE void take(const Accumulator<Cols>& sums, const WorkItem& work) const {
    finish_warp(sums, params_.output_for(work.output, waited_), params_.transposed,
                read_factors(params_.outputs[0].open(waited_)), work.output, rows_, 0, scratch_);
  }

  PLUMB_DEVICE void take(const Accumulator<Cols>& sums, const GroupedWork<QueuedWork>& work) const {
    const QueuedWork& own = work.queued;
    finish_warp(sums, own.output, own.transposed, read_factors(own.output), own.item.output, rows_, 0, scratch_);
  }

 private:
  const Params& params_;
  const GridToken& waited_;
  WarpRows rows_;
  PiecePtr scratch_;
};

template <KernelRow Row, template <HopperConfig, template <class, class> class> class MathOf, HopperConfig Config>
Compiled<GemmParams<Row>> compile_float_kernel() {
  static_assert(Config.scratch_bytes >= kPieceBytes);
  constexpr bool kIsDense = Row.runs == kDense;
  using Math = std::conditional_t<kIsDense, MathOf<Config, DenseFloats>, MathOf<Config, GroupedFloats>>;
  using Tiles = std::conditional_t<kIsDense, DenseScheduler, GroupScheduler<QueuedWork>>;
  using Ending = FloatEpilogue<Row.tile_n, std::conditional_t<kIsDense, Destination, GateParams>>;
  return {hopper_gemm<Math, Tiles, Ending>, Config.threads(), kHopperSharedBytes<Math, Tiles>};
}

}  // namespace plumb::detail
