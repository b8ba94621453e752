#pragma once

#include "plumb/ptx/grid_dependency.cuh"
#include "plumb/tile/pending.hpp"

namespace plumb {

/// Waits until the grids before this one have finished and their writes are visible. Every block should call it before
/// any early return: the next kernel relies on this one to have waited. Later calls return at once.
[[nodiscard]] PLUMB_DEVICE GridToken grid_wait() {
  ptx::griddepcontrol_wait();
  return detail::GridAccess::token();
}

/// Lets the next kernel start its set-up. Its own grid_wait() still lasts until this grid has finished.
PLUMB_DEVICE void launch_dependents() { ptx::griddepcontrol_launch_dependents(); }

}  // namespace plumb
