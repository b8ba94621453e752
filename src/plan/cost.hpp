#pragma once

#include "plan/plan.hpp"

namespace plumb::detail {

/// How many of the kernel's blocks are launched for each multiprocessor.
int resident_blocks(const Profile& profile, const KernelSpec& spec);

/// The time of everything that the plan launches.
double estimate_microseconds(const Profile& profile, const Plan& plan);

}  // namespace plumb::detail
