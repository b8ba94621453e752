// The 32-bit sums and products that are widened on their way into a global address.
#pragma once

#include "analysis/values/values.hpp"

namespace plumb::check {

struct Widening {
  NodeId value;
  bool is_signed;
  bool certain;  // SASS spells the low half of a 64-bit value much like an unsigned one

  int limit_bits() const { return is_signed ? 31 : 32; }
};

// Leaves out those that are too small to wrap.
std::vector<Widening> find_widenings(const Values& values, const Event& access);

}  // namespace plumb::check
