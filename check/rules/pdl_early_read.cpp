#include "rules/catalogue.hpp"
#include "rules/common/pdl.hpp"

namespace plumb::check {
namespace {

void check(KernelCheck& kernel) {
  Pdl& pdl = kernel.shared<Pdl>();
  for (const GlobalAccess& access : pdl.accesses) {
    if (access.writes || access.early.none()) continue;
    const bool maybe_lifted = kernel.kernel.module.sass && access.event->access->noncoherent;
    pdl.report_early(
        kPdlEarlyRead, access,
        maybe_lifted
            ? "move the read below the wait; if it is there already, ptxas lifted it: drop __restrict__ and "
              "__ldg from the pointer"
            : "move the read below the wait, or allow it in the configuration if no running kernel writes this data");
  }
  for (const uint32_t block : pdl.early_calls) {
    Finding finding =
        kernel.words.finding(kPdlEarlyRead, Severity::kWarning, kernel.kernel.flow.blocks[block].code.back(), block);
    finding.message = "a call that cannot be followed comes before griddepcontrol.wait, and may touch global memory";
    finding.unchecked = true;
    finding.fix = "move the call below the wait, or check the code after it is linked";
    kernel.findings.add(std::move(finding));
  }
}

}  // namespace

const Rule kPdlEarlyRead{
    "pdl-early-read", Severity::kError, "Global memory is read before griddepcontrol.wait.",
    R"(Under programmatic dependent launch a kernel starts while the one before it still runs. Until the wait
returns, a read may see what was there before that kernel's writes.

    int n = *count;  // may be stale
    cudaGridDependencySynchronize();

Move the read below the wait, or behind a barrier or mbarrier that cannot complete until some thread has
waited. If the source is in the right order, ptxas has lifted a non-coherent load: drop __restrict__ and
__ldg from that pointer. For data that no running kernel writes, such as weights, add an allowance to the
file given with --config.)",
    check};

}  // namespace plumb::check
