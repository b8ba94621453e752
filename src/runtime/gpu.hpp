// The GPU back end, as the C interface sees it. Every function throws Error.
#pragma once

#include <cstddef>
#include <string>

#include "plan/groups.hpp"
#include "plan/problem.hpp"

namespace plumb::detail::gpu {

struct Explanation {
  std::string kernel;
  std::string reason;
  std::size_t workspace_bytes = 0;
};

int device_count();
std::size_t workspace_size(const Problem& problem);
Explanation explain(const Problem& problem, std::size_t workspace_limit);
void run(const Problem& problem, void* workspace, std::size_t workspace_limit, void* stream);

/// Refuses a problem for the CPU back end that points into device memory.
void require_host_memory(const Problem& problem);

std::size_t workspace_size(const GroupedProblem& problem);
Explanation explain(const GroupedProblem& problem);
void run(const GroupedProblem& problem, void* workspace, std::size_t workspace_limit, void* stream);
void require_host_memory(const GroupedProblem& problem);

/// Whether a kernel can apply the problem's gate. If not, a problem with a gate must not be run.
bool fuses_gate(const GroupedProblem& problem);

/// Refuses a host list that lies in device memory, before anything reads it.
void require_readable_list(const GroupedProblem& problem);

}  // namespace plumb::detail::gpu
