#pragma once

#include <memory>

#include "machine/gpu.hpp"

namespace plumb::sim {

/// False if a fault stopped the kernel, which has then been reported.
bool run_grid(Gpu& gpu, const std::shared_ptr<const Grid>& grid);

}  // namespace plumb::sim
