#pragma once

#include "kernels/gemm/epilogue/alternating.cuh"
#include "kernels/gemm/epilogue/gated_row_epilogue.cuh"
#include "kernels/gemm/epilogue/grouped_epilogue.cuh"
#include "kernels/gemm/sm90/grouped_math.cuh"
#include "plumb/gemm/hopper_kernel.cuh"
#include "plumb/gemm/standard_epilogue.cuh"

namespace plumb::detail {

/// Tells StandardEpilogue where tiles go that each bring their own output.
class GroupOutputs {
 public:
  using Params = GateParams;  ///< Never a gate.

  PLUMB_DEVICE GroupOutputs(const Params& /*params*/, const GridToken& waited) : waited_(waited) {}

  /// With what is always so as constants.
  template <class Work>
  PLUMB_DEVICE static OutputTile tile(const Work& work) {
    const OutputTile& own = work.queued.item.output;
    return {.batch = 0, .row = own.row, .col = own.col, .rows = own.rows, .cols = own.cols, .partial = -1};
  }

  template <class Work>
  PLUMB_DEVICE void look_up(const Work& work) {
    if (!is_plain(work.queued)) factors_ = read_factors(work.queued.output);
  }

  template <class Work>
  [[nodiscard]] PLUMB_DEVICE Finishing finishing(const Work& work) const {
    return {work.queued.output, waited_, factors_, work.queued.transposed, is_plain(work.queued)};
  }

  template <class Work>
  PLUMB_DEVICE const Output& start(const Work& work) {
    pitch_ = work.queued.output.d.row_stride;
    return work.queued.output;
  }

  [[nodiscard]] PLUMB_DEVICE std::int64_t pitch() const { return pitch_; }

 private:
  PLUMB_DEVICE static bool is_plain(const ScaledQueuedWork& queued) { return queued.plain; }
  PLUMB_DEVICE static bool is_plain(const QueuedWork& queued) { return queued.output.plain() && !queued.transposed; }

  const GridToken& waited_;
  Factors factors_;
  std::int64_t pitch_ = 0;
};

struct GroupedHopper {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    constexpr HopperConfig kConfig = Row.decodes() || Row.blocks_per_sm() > 1
                                         ? kDecodingConfig<Row>
                                         : HopperConfig{Row.tile_m, Row.tile_n, Row.stages, Row.scratch_bytes()};
    using Scaled = std::conditional_t<Row.loop == Loop::wgmma_fp8, GroupedFp8Math<kConfig, Row.may_gate()>,
                                      GroupedFp4Math<kConfig, Row.tile_k>>;
    using Math = std::conditional_t<Row.scaled(), Scaled, GroupedMath<kConfig, Row.may_gate()>>;
    using Scheduler = GroupScheduler<typename Math::Queued>;
    using ByRows = std::conditional_t<Row.may_gate(), GatedRowEpilogue<Row.tile_n, kConfig.scratch_bytes>,
                                      StandardEpilogue<Row.tile_n, kConfig.scratch_bytes, GroupOutputs>>;
    using Columns = GroupedEpilogue<Row.tile_n, kConfig.scratch_bytes, Row.may_gate()>;
    using ByColumns = std::conditional_t<Row.may_gate() && !Row.scaled(), Alternating<Columns>, Columns>;
    using Epilogue = std::conditional_t<has_weights_as_b(Row), ByRows, ByColumns>;
    return {hopper_gemm<Math, Scheduler, Epilogue>, kConfig.threads(), kHopperSharedBytes<Math, Scheduler>};
  }
};

}  // namespace plumb::detail
