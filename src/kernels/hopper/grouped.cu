#include "kernels/grouped/epilogue.cuh"
#include "kernels/grouped/math.cuh"
#include "plumb/gemm/hopper_kernel.cuh"

namespace plumb::detail {

Entry<HopperGroupedParams> hopper_grouped_entry() {
  return {hopper_gemm<GroupedMath, GroupedWalk, GroupedEpilogue>, kGroupedConfig.threads(),
          kHopperSharedBytes<GroupedMath, GroupedWalk>};
}

}  // namespace plumb::detail
