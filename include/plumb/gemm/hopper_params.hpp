#pragma once

#include <cstddef>

#include "plumb/gemm/feed.hpp"

namespace plumb {

template <class MathParams, class Schedule, class EpilogueParams>
struct HopperParams {
  MathParams math;
  Schedule schedule;
  EpilogueParams epilogue;
  /// Whether the next kernel may start its set-up at once. Its waiting blocks take every multiprocessor left free.
  bool release_early = true;
  /// How many steps of a block's first tile L2 is asked for while the block waits for the kernel before it.
  int warm_steps = 0;
};

}  // namespace plumb
