#pragma once

#include "plan/tuning.hpp"

namespace plumb::detail {

struct Estimate {
  double microseconds;  ///< Of everything that the plan launches.
  bool memory_bound;
};

Estimate estimate_time(const Profile& profile, const Candidate& plan);

/// How many of the kernel's blocks are launched for each multiprocessor.
int resident_blocks(const Profile& profile, const KernelRow& row);

double input_bytes(const Profile& profile);

/// What a stage holds of one row of A, or of one column of B, scales included.
int line_bytes_a(const KernelRow& row);
int line_bytes_b(const KernelRow& row);

}  // namespace plumb::detail
