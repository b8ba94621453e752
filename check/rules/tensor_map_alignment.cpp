#include "rules/catalogue.hpp"
#include "rules/common/alignment.hpp"

namespace plumb::check {
namespace {

void check(KernelCheck& kernel) {
  check_alignment(kernel, {kTensorMapAlignment, is_tensor_map, "round the map's address up to a multiple of 64",
                           "declare the map alignas(64), and make every offset before it a multiple of 64"});
}

}  // namespace

const Rule kTensorMapAlignment{
    "tensor-map-alignment", Severity::kError,
    "A tensor map does not lie on a 64-byte boundary, or is given an address or stride that TMA cannot use.",
    R"(The copy engine faults on a map that is not 64-byte aligned, in parameters, constants, shared or global
memory alike.

    struct Args { int rows; Map map; };  // Map is 8-byte aligned, so it lies at byte 8

Give the map's type alignas(64): CUtensorMap loses its own with some toolkits and host compilers. In a
workspace, round the base and every offset up to 64.

An address or a stride that tensormap.replace writes into a map must be a multiple of 16 bytes.)",
    check};

}  // namespace plumb::check
