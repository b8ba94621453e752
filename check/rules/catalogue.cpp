#include "rules/catalogue.hpp"

#include "ir/limits.hpp"

namespace plumb::check {
namespace {

constexpr RuleInfo kRules[] = {
    {Rule::kMisalignedAccess, "misaligned-access", Severity::kError,
     "An access's address is not a multiple of what the instruction needs.",
     R"(A load, store or atomic needs its whole size: 16 bytes for a float4. cp.async needs its copy size, a
bulk copy and an ldmatrix or stmatrix row 16, an mbarrier 8, and the shared tile of a tensor copy 128.
Anything less stops the kernel with "misaligned address".

    __shared__ alignas(16) float tile[16][33];
    float4 v = *reinterpret_cast<float4*>(&tile[row][0]);  // row 1 starts at byte 132

Declare the object with alignas, pad pitches and offsets to a multiple of the access, or test the address
and take a narrower path. Where the alignment depends on the arguments, the site is a contract (see
--contracts), and an error only if a fact given with --assume does not meet it.)"},
    {Rule::kTensorMapAlignment, "tensor-map-alignment", Severity::kError,
     "A tensor map does not lie on a 64-byte boundary.",
     R"(The copy engine faults on a map that is not 64-byte aligned, in parameters, constants, shared or global
memory alike.

    struct Args { int rows; Map map; };  // Map is 8-byte aligned, so it lies at byte 8

Give the map's type alignas(64): CUtensorMap loses its own with some toolkits and host compilers. In a
workspace, round the base and every offset up to 64.)"},
    {Rule::kPdlEarlyRead, "pdl-early-read", Severity::kError, "Global memory is read before griddepcontrol.wait.",
     R"(Under programmatic dependent launch a kernel starts while the one before it still runs. Until the wait
returns, a read may see what was there before that kernel's writes.

    int n = *count;  // may be stale
    cudaGridDependencySynchronize();

Move the read below the wait, or behind a barrier or mbarrier that cannot complete until some thread has
waited. If the source is in the right order, ptxas has lifted a non-coherent load: drop __restrict__ and
__ldg from that pointer. For data that no running kernel writes, such as weights, add an allowance to the
file given with --config.)"},
    {Rule::kPdlEarlyWrite, "pdl-early-write", Severity::kError, "Global memory is written before griddepcontrol.wait.",
     R"(The kernel before may still read or write that memory, so a store or atomic ahead of the wait can change
its input or be overwritten by its output.

    out[i] = 0;  // the kernel before may still be reading out
    cudaGridDependencySynchronize();

Move the write below the wait. Workspaces and counters need it as much as outputs do.)"},
    {Rule::kPdlMissingWait, "pdl-missing-wait", Severity::kError, "A kernel that is launched with PDL never waits.",
     R"(A binary does not say how its kernels are launched, so --pdl PATTERN names those that get the attribute
cudaLaunchAttributeProgrammaticStreamSerialization. Such a kernel must call
cudaGridDependencySynchronize() before it touches global memory.

The wait is often lost in the build: it sits behind a macro that is not defined, or the code was compiled
for an architecture before sm_90, where there is none.)"},
    {Rule::kPdlNoncoherentLoad, "pdl-noncoherent-load", Severity::kWarning,
     "A non-coherent load follows the wait in PTX, and ptxas may lift it above.",
     R"(ld.global.nc comes from const __restrict__ pointers and from __ldg. It promises that the data does not
change while the kernel runs, so ptxas feels free to move it above griddepcontrol.wait, and sometimes does.

Drop __restrict__ and __ldg from pointers to what the kernel before writes, or check the cubin, where
pdl-early-read gives the verdict.)"},
};

}  // namespace

std::span<const RuleInfo> all_rules() { return kRules; }

Rule rule_named(std::string_view id) {
  std::string known;
  for (const RuleInfo& rule : kRules) {
    if (rule.id == id) return rule.rule;
    known.append(known.empty() ? "" : ", ").append(rule.id);
  }
  throw BadInput("there is no rule '" + std::string(id) + "'; the rules are " + known);
}

std::string_view severity_name(Severity severity) {
  constexpr std::string_view kNames[] = {"error", "warning", "contract", "undecided"};
  return kNames[static_cast<size_t>(severity)];
}

}  // namespace plumb::check
