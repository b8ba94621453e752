// Small kernels with one fault each, and the same kernels without it.
#pragma once

#include <vector>

#include "plumb/sim.hpp"

namespace plumb::sim {

struct Hazard {
  const char* name;
  Fault fault;
  int threads_named;  ///< By the report.
  void (*launch)(bool faulty, int* memory);
};

/// `memory` has twice this many words. The first half holds 0, 1, 2 and so on, and the second was never written.
inline constexpr int kWrittenWords = 1024;

std::vector<Hazard> hopper_hazards();
std::vector<Hazard> blackwell_hazards();

}  // namespace plumb::sim
