#include "kernels/gemm/epilogue/grouped_epilogue.cuh"
#include "kernels/gemm/sm90/gathering_math.cuh"
#include "plumb/gemm/hopper_kernel.cuh"

namespace plumb::detail {
namespace {

struct GatheringHopper {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    using Math = GatheringMath<kGatherConfig<Row>>;
    using Scheduler = GroupScheduler<QueuedWork>;
    using Epilogue = GroupedEpilogue<Row.tile_n, Row.scratch_bytes(), true>;
    return {hopper_gemm<Math, Scheduler, Epilogue>, Math::kConfig.threads(), kHopperSharedBytes<Math, Scheduler>};
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::grouped_gathering>(int kernel) {
  return compile_rows<Unit::grouped_gathering, GatheringHopper>(kernel);
}

}  // namespace plumb::detail
