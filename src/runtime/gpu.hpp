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

std::size_t workspace_size(const GroupedProblem& problem);
Explanation explain(const GroupedProblem& problem);
void run(const GroupedProblem& problem, void* workspace, std::size_t workspace_limit, void* stream);

/// Whether a kernel can apply the problem's gate. If not, a problem with a gate must not be run.
bool fuses_gate(const GroupedProblem& problem);
bool fuses_gather(const GroupedProblem& problem);

}  // namespace plumb::detail::gpu
