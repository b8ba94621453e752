#pragma once

#include "plan/plan.hpp"

namespace plumb::detail {

struct Estimate {
  double microseconds;  ///< Of everything that the plan launches.
  bool memory_bound;
};

Estimate estimate_time(const Profile& profile, const Plan& plan);

/// How many of the kernel's blocks are launched for each multiprocessor.
int resident_blocks(const Profile& profile, const KernelSpec& spec);

double input_bytes(const Profile& profile);

}  // namespace plumb::detail
