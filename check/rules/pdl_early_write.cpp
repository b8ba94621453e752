#include "rules/catalogue.hpp"
#include "rules/common/pdl.hpp"

namespace plumb::check {
namespace {

void check(KernelCheck& kernel) {
  Pdl& pdl = kernel.shared<Pdl>();
  for (const GlobalAccess& access : pdl.accesses) {
    if (access.writes && access.early.any()) pdl.report_early(kPdlEarlyWrite, access, "move the write below the wait");
  }
}

}  // namespace

const Rule kPdlEarlyWrite{
    "pdl-early-write", Severity::kError, "Global memory is written before griddepcontrol.wait.",
    R"(The kernel before may still read or write that memory, so a store or atomic ahead of the wait can change
its input or be overwritten by its output.

    out[i] = 0;  // the kernel before may still be reading out
    cudaGridDependencySynchronize();

Move the write below the wait. Workspaces and counters need it as much as outputs do.)",
    check};

}  // namespace plumb::check
