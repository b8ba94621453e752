// Launches the kernels that convert operands, on the current device.
#pragma once

#include "plan/staging.hpp"
#include "runtime/launcher.hpp"

namespace plumb::detail::convert {

void run_passes(const Queue& queue, const Staging& staging);

}  // namespace plumb::detail::convert
