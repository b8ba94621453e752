#pragma once

#include <cmath>

#include "plan/tuning.hpp"

namespace plumb::detail {

/// A maximum that rounds its corner, as limits that are nearly equal add up. 2^Sharpness is the power of the norm.
template <int Sharpness, class... Terms>
double soft_max(Terms... terms) {
  if constexpr (Sharpness == 0) {
    return (terms + ...);
  } else {
    return std::sqrt(soft_max<Sharpness - 1>(terms * terms...));
  }
}

struct Estimate {
  double microseconds;  ///< Of everything that the plan launches.
  bool memory_bound;
  bool starts_early = true;
  bool leaves_room = false;
};

Estimate estimate_time(const Profile& profile, const Candidate& plan);

/// Without the kernel that adds splits.
double direct_time(const Profile& profile, const Candidate& plan);

double shallow_time(const Profile& profile, const Candidate& plan);
double warp_time(const Profile& profile, const Candidate& plan);

/// A step of a 32-bit kernel of Hopper's. An operand is turned if it is not contiguous along K.
double float_cycles(const CostModel& costs, const KernelRow& row, bool turns_a, bool turns_b);

/// How many of the kernel's blocks are launched for each multiprocessor.
int resident_blocks(const Profile& profile, const KernelRow& row);

double input_bytes(const Profile& profile);

/// What a stage holds of one row of A, or of one column of B, scales included.
int line_bytes_a(const KernelRow& row);
int line_bytes_b(const KernelRow& row);

}  // namespace plumb::detail
