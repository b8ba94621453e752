#pragma once

#include "steps/plan.hpp"

namespace plumb::detail::cpu {

/// `plan` is for Arch::host.
void run(const Plan& plan);

}  // namespace plumb::detail::cpu
