// The CPU back end. An element's bits depend on its row of A and its column of B, not on M, N or the thread count.
#pragma once

#include <string>

#include "plan/problem.hpp"

namespace plumb::detail::cpu {

/// As many threads as the machine has, or fewer if the problem would not repay starting them.
int threads_for(const Problem& problem);

std::string kernel_name();

void matmul(const Problem& problem, int threads);

}  // namespace plumb::detail::cpu
