#include "rules/catalogue.hpp"
#include "rules/common/block_hazards.hpp"

namespace plumb::check {
namespace {

HazardWords describe(const HazardSides& sides) {
  const bool both_store = sides.other.access->use == Use::kStore || sides.other.access->use == Use::kMatrixStore;
  return {std::string("shared memory is written while another warp may ") + (both_store ? "write" : "read") + " it",
          sides.thread + " stores here, and no barrier lies between that and " + sides.other_instruction + " in " +
              sides.other_thread,
          "put a barrier between the two, or give them separate buffers"};
}

void check(KernelCheck& kernel) { report_hazards(kernel, kSharedRace, Hazard::kRace, describe); }

}  // namespace

const Rule kSharedRace{
    "shared-race", Severity::kError, "Two warps touch the same shared memory with no barrier between, and one writes.",
    R"(Warps run at their own pace. Without a barrier between them, a load may see a store or miss it, and two stores
land in either order. The usual case is a buffer that is used again while a slow warp still reads it.

    partial[warp] = sum;
    __syncthreads();
    total = partial[lane % 8];
    partial[warp] = squares;  // a slow warp has not read the sums yet

Put __syncthreads() between the two, also between one trip of a loop and the next, or alternate between two
buffers. Atomics, volatile accesses and addresses that depend on data are passed over.)",
    check};

}  // namespace plumb::check
