#include "rules/catalogue.hpp"
#include "rules/common/pdl.hpp"

namespace plumb::check {
namespace {

void report_no_wait(KernelCheck& check) {
  const Kernel& kernel = check.kernel;
  const auto& code = kernel.function.code;
  const auto placed =
      std::ranges::find_if(code, [](const Instruction& instruction) { return instruction.place != kNone; });
  Finding finding = check.words.finding(kPdlMissingWait, Severity::kError, placed == code.end() ? code[0] : *placed, 0);
  if (finding.frames.size() > 1) finding.frames.erase(finding.frames.begin(), finding.frames.end() - 1);
  finding.message = "the kernel is launched with PDL but has no griddepcontrol.wait";
  if (std::ranges::any_of(kernel.flow.blocks, [&](const Block& block) { return hides_code(kernel.flow, block); }))
    finding.notes.emplace_back("a call that could not be followed was not searched for one");
  finding.fix =
      arch_number(kernel.module.arch) < 90
          ? "code built for an architecture before sm_90 cannot wait: build for sm_90 or later, or launch this image "
            "without PDL"
          : "call cudaGridDependencySynchronize() before the first global access, and see that no macro removes it";
  check.findings.add(std::move(finding));
}

void report_doubt(KernelCheck& check, const Order::Doubt& doubt) {
  const Event& barrier = check.kernel.events[doubt.barrier];
  Finding finding = check.words.finding(kPdlMissingWait, Severity::kWarning, *barrier.instruction, barrier.block);
  const bool in_row = doubt.thread < kRowThreads;
  finding.message = "no thread waits before this barrier in a block of " +
                    (in_row ? "at most " + std::to_string(doubt.thread) + " threads" : "one row") +
                    ", and the kernel was checked for a larger one";
  finding.fix = in_row ? "let thread 0 wait too, or give the block's size: __launch_bounds__, or --assume block.x=N"
                       : "let thread 0 wait too, or give the block's shape: --assume block.x=N --assume block.y=M";
  finding.unchecked = true;
  check.findings.add(std::move(finding));
}

void check(KernelCheck& kernel) {
  const Pdl& pdl = kernel.shared<Pdl>();
  if (!pdl.wait && kernel.launched_with_pdl) report_no_wait(kernel);
  if (pdl.doubt) report_doubt(kernel, *pdl.doubt);
  if (!pdl.wait || !pdl.switch_taken_as_set) return;
  Finding finding = kernel.words.finding(kPdlMissingWait, Severity::kWarning, *pdl.wait->instruction, pdl.wait->block);
  finding.message = pdl.switch_condition + ", and was checked with it set";
  finding.fix = pdl.switch_advice;
  kernel.findings.add(std::move(finding));
}

}  // namespace

const Rule kPdlMissingWait{
    "pdl-missing-wait", Severity::kError, "A kernel that is launched with PDL never waits.",
    R"(A binary does not say how its kernels are launched, so --pdl PATTERN names those that get the attribute
cudaLaunchAttributeProgrammaticStreamSerialization. Such a kernel must call
cudaGridDependencySynchronize() before it touches global memory.

The wait is often lost in the build: it sits behind a macro that is not defined, or the code was compiled
for an architecture before sm_90, where there is none.)",
    check};

}  // namespace plumb::check
