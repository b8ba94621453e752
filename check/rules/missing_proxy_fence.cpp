#include "rules/catalogue.hpp"
#include "rules/common/block_hazards.hpp"

namespace plumb::check {
namespace {

HazardWords describe(const HazardSides& sides) {
  const std::string reader = sides.event.access->use == Use::kMatrixOperand ? "a tensor core" : "TMA";
  return {reader + " reads shared memory that threads wrote, with no fence.proxy.async since",
          sides.thread + " starts the read after " + sides.other_instruction + " in " + sides.other_thread,
          "have each writing thread run fence.proxy.async after its last store and before the barrier"};
}

void check(KernelCheck& kernel) { report_hazards(kernel, kMissingProxyFence, Hazard::kUnfenced, describe); }

}  // namespace

const Rule kMissingProxyFence{
    "missing-proxy-fence", Severity::kError,
    "TMA or a tensor core reads shared memory that threads wrote, without a proxy fence.",
    R"(Bulk and tensor stores, wgmma and tcgen05.mma read shared memory through the async proxy, which need not see what
st.shared and stmatrix wrote. Barriers and wgmma.fence do not change that.

    tile[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x == 0) bulk_store(out, tile);  // may send what the tile held before

Each writing thread runs fence.proxy.async after its last store, and then the barrier follows. It is disputed whether
one fence by the issuing thread after the barrier is enough, so that is not reported.)",
    check};

}  // namespace plumb::check
