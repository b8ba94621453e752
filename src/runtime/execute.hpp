#pragma once

#include <cuda_runtime_api.h>

#include "plan/plan.hpp"

namespace plumb::detail {

/// Launches the plan's kernels on the current device. The workspace holds workspace_bytes(profile, plan).
void execute(const Problem& problem, const Profile& profile, const Plan& plan, void* workspace, cudaStream_t stream);

}  // namespace plumb::detail
