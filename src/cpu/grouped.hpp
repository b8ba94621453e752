#pragma once

#include "problem/groups.hpp"

namespace plumb::detail::cpu {

/// Computes every group, and writes the status word.
void grouped_mm(Problem problem);

}  // namespace plumb::detail::cpu
