#pragma once

#include <cstddef>

#include "plumb/gemm/feed.hpp"

namespace plumb {

template <class MathParams, class Schedule, class EpilogueParams>
struct alignas(64) HopperParams {
  MathParams math;
  Schedule schedule;
  EpilogueParams epilogue;
  /// Whether the next kernel may start its set-up at once. Its waiting blocks take every multiprocessor left free.
  bool release_early = true;
  int lead = 0;  ///< See Turns.
  /// Whether spare warps prefetch. In a block that starts late, fetching their code would only hold up the writers'.
  bool prefetches = true;
};

}  // namespace plumb
