#pragma once

#include <cstddef>

#include "plan/conversion.hpp"
#include "plan/groups.hpp"
#include "plan/problem.hpp"

namespace plumb::detail {

/// Refuses a problem or a workspace that points anywhere but into the problem's device.
void require_device_memory(const Problem& problem, const void* workspace, std::size_t workspace_bytes);
void require_device_memory(const GroupedProblem& problem, const void* workspace);
void require_device_memory(const Conversion& conversion, const void* workspace, std::size_t workspace_bytes);

namespace gpu {

/// Refuses a call for the CPU back end that points into device memory.
void require_host_memory(const Problem& problem);
void require_host_memory(const GroupedProblem& problem);
void require_host_memory(const Conversion& conversion);

/// Refuses a host list that lies in device memory, before anything reads it.
void require_readable_list(const GroupedProblem& problem);

/// Refuses one address that is not in the memory of `device`, which may be PLUMB_HOST.
void require_memory(const char* name, std::uintptr_t address, int device);

}  // namespace gpu

}  // namespace plumb::detail
