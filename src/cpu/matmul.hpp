// The CPU back end. An element's bits depend on its row of A and its column of B, not on M, N or the thread count.
#pragma once

#include <span>
#include <string>

#include "problem/problem.hpp"

namespace plumb::detail::cpu {

/// As many threads as the machine has, or fewer if the problems would not repay starting them.
int threads_for(std::span<const Problem> problems);
inline int threads_for(const Problem& problem) { return threads_for({&problem, 1}); }

std::string kernel_name();

/// One team of threads shares the tiles of all the problems. In each, both operands are FP8 or neither is.
void matmul(std::span<const Problem> problems, int threads);

void matmul(Problem problem, int threads);

}  // namespace plumb::detail::cpu
