#pragma once

#include <cstddef>

#include "plan/groups.hpp"
#include "plan/problem.hpp"

namespace plumb::detail {

/// Refuses a problem or a workspace that points anywhere but into the problem's device.
void require_device_memory(const Problem& problem, const void* workspace, std::size_t workspace_bytes);
void require_device_memory(const GroupedProblem& problem, const void* workspace);

}  // namespace plumb::detail
