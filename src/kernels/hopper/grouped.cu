#include "kernels/grouped/epilogue.cuh"
#include "kernels/grouped/math.cuh"
#include "kernels/grouped/setup.cuh"
#include "plumb/gemm/hopper_kernel.cuh"

namespace plumb::detail {

Entry<GroupSetupParams> hopper_setup_entry() { return {set_up_groups<true>, kSetupThreads, kSetupSharedBytes}; }

Entry<HopperGroupedParams> hopper_grouped_entry() {
  return {hopper_gemm<GroupedMath, GroupedWalk, GroupedEpilogue>, kGroupedConfig.threads(),
          kHopperSharedBytes<GroupedMath, GroupedWalk>};
}

}  // namespace plumb::detail
