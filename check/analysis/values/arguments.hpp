// What a load from a kernel's parameters gives.
#pragma once

#include "analysis/values/kernel.hpp"

namespace plumb::check {

// The `width` bits at `offset` bytes past the address, in terms of Op::kArgument. kAbsent if they lie elsewhere, or
// if an index picks among fields that are many, or that no fact describes.
NodeId load_argument(Kernel& kernel, NodeId address, uint32_t offset, int width);

// The argument that holds a byte of constant bank 0, or kNone.
uint32_t argument_at(const Function& kernel, uint32_t bank_offset);

}  // namespace plumb::check
