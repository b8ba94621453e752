#pragma once

#include <cstddef>

#include "plan/problem.hpp"

namespace plumb::detail {

/// Refuses a problem or a workspace that points anywhere but into the problem's device.
void require_device_memory(const Problem& problem, const void* workspace, std::size_t workspace_bytes);

}  // namespace plumb::detail
