#include "rules/catalogue.hpp"
#include "rules/common/alignment.hpp"

namespace plumb::check {
namespace {

void check(KernelCheck& kernel) {
  check_alignment(kernel,
                  {kMisalignedAccess, [](Use use) { return !is_tensor_map(use); },
                   "meet the contract, or test the address and take a narrower path when it is not met",
                   "make each term of the address a multiple of {}, by alignas or padding, or use a narrower access"});
}

}  // namespace

const Rule kMisalignedAccess{
    "misaligned-access", Severity::kError, "An access's address is not a multiple of what the instruction needs.",
    R"(A load, store or atomic needs its whole size: 16 bytes for a float4. cp.async needs its copy size, a
bulk copy and an ldmatrix or stmatrix row 16, an mbarrier 8, and the shared tile of a tensor copy 128.
A TMA box starts at a multiple of 16 bytes in its row. Anything less stops the kernel.

    __shared__ alignas(16) float tile[16][33];
    float4 v = *reinterpret_cast<float4*>(&tile[row][0]);  // row 1 starts at byte 132

Declare the object with alignas, pad pitches and offsets to a multiple of the access, or test the address
and take a narrower path. Where the alignment depends on the arguments, the site is a contract (see
--contracts), and an error only if a fact given with --assume does not meet it.)",
    check};

}  // namespace plumb::check
