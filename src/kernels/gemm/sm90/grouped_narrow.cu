// 16-bit groups of so few rows that the weights' bytes bound them. A narrow tile leaves room for more stages.
#include "kernels/gemm/epilogue/alternating.cuh"
#include "kernels/gemm/epilogue/grouped_epilogue.cuh"
#include "kernels/gemm/sm90/gathering_math.cuh"
#include "plumb/gemm/hopper_kernel.cuh"

namespace plumb::detail {
namespace {

struct NarrowHopper {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    constexpr HopperConfig kConfig{Row.tile_m, Row.tile_n, Row.stages, Row.scratch_bytes()};
    using Math =
        std::conditional_t<Row.gathers_rows(), GatheringMath<kGatherConfig<Row>>, GroupedMath<kConfig, true, true>>;
    using Scheduler = GroupScheduler<QueuedWork>;
    using Own = GroupedEpilogue<Row.tile_n, Row.scratch_bytes(), true>;
    using Epilogue = std::conditional_t<Row.tile_n == kMiddleGroupTile && !Row.gathers_rows(), Alternating<Own>, Own>;
    return {hopper_gemm<Math, Scheduler, Epilogue>, kConfig.threads(), kHopperSharedBytes<Math, Scheduler>};
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::grouped_narrow>(int kernel) {
  return compile_rows<Unit::grouped_narrow, NarrowHopper>(kernel);
}

}  // namespace plumb::detail
