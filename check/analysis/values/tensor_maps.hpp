// SASS has no instructions for building a tensor map. ptxas spells them as plain loads, stores and atomics.
#pragma once

#include "analysis/values/kernel.hpp"

namespace plumb::check {

// Adds the events that the PTX had: for the maps that are written, and for the addresses and strides put into them.
void recover_tensor_maps(Kernel& kernel);

}  // namespace plumb::check
