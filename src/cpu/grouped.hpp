#pragma once

#include "plan/groups.hpp"

namespace plumb::detail::cpu {

/// Computes every group, and writes the status word.
void grouped_mm(GroupedProblem problem);

}  // namespace plumb::detail::cpu
