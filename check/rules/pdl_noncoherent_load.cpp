#include "rules/catalogue.hpp"
#include "rules/common/pdl.hpp"

namespace plumb::check {
namespace {

void check(KernelCheck& kernel) {
  const Pdl& pdl = kernel.shared<Pdl>();
  for (const GlobalAccess& access : pdl.accesses) {
    if (access.early.any()) continue;
    const Event& event = *access.event;
    Finding finding = kernel.words.finding(kPdlNoncoherentLoad, Severity::kWarning, *event.instruction, event.block);
    finding.message =
        "ptxas may lift this non-coherent load" + pdl.source(access, finding) + " above griddepcontrol.wait";
    finding.fix =
        "drop __restrict__ and __ldg from the pointer, or check the cubin, which shows where the load ended up";
    kernel.findings.add(std::move(finding));
  }
}

}  // namespace

const Rule kPdlNoncoherentLoad{
    "pdl-noncoherent-load", Severity::kWarning,
    "A non-coherent load follows the wait in PTX, and ptxas may lift it above.",
    R"(ld.global.nc comes from const __restrict__ pointers and from __ldg. It promises that the data does not
change while the kernel runs, so ptxas feels free to move it above griddepcontrol.wait, and sometimes does.

Drop __restrict__ and __ldg from pointers to what the kernel before writes, or check the cubin, where
pdl-early-read gives the verdict.)",
    check};

}  // namespace plumb::check
