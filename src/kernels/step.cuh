#pragma once

#include "kernels/entries.hpp"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {

template <class Step>
PLUMB_DEVICE const Step& await_step(const StepParams<Step>& params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  return params.step.open(waited);
}

}  // namespace plumb::detail
