#include "rules/catalogue.hpp"
#include "rules/common/block_hazards.hpp"

namespace plumb::check {
namespace {

HazardWords describe(const HazardSides& sides) {
  return {
      "only some of the block's threads come to this barrier",
      sides.thread + " waits here while " + sides.other_thread + " skips it and waits in " + sides.other_instruction,
      "move the barrier out of the branch, or give every thread the same number of trips"};
}

void check(KernelCheck& kernel) { report_hazards(kernel, kDivergentBarrier, Hazard::kDivergence, describe); }

}  // namespace

const Rule kDivergentBarrier{
    "divergent-barrier", Severity::kError, "Only some threads of a block come to a barrier of the whole block.",
    R"(__syncthreads() counts arrivals and does not know where they come from. If some threads skip one, their next barrier
is paired with it, and from then on each barrier orders the wrong things.

    if (threadIdx.x < half) {
      sums[threadIdx.x] += sums[threadIdx.x + half];
      __syncthreads();  // the other threads go on to the next barrier
    }

Move the barrier out of the branch, and give loops that hold one the same bound in every thread. A thread that exits
counts as arrived, and whole warps may meet at different instructions.)",
    check};

}  // namespace plumb::check
