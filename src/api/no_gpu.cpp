// The GPU back end of a build without CUDA.
#include "plumb/core/error.hpp"
#include "runtime/gpu.hpp"

namespace plumb::detail::gpu {
namespace {

[[noreturn]] void refuse(const Problem& problem) {
  throw Error(PLUMB_UNSUPPORTED, "device is " + std::to_string(problem.device) +
                                     ", but this Plumb was built without CUDA; it must be PLUMB_HOST");
}

}  // namespace

int device_count() { return 0; }
std::size_t workspace_size(const Problem& problem) { refuse(problem); }
Explanation explain(const Problem& problem, std::size_t /*workspace_bytes*/) { refuse(problem); }
void run(const Problem& problem, void* /*workspace*/, std::size_t /*workspace_bytes*/, void* /*stream*/) {
  refuse(problem);
}

std::size_t workspace_size(const GroupedProblem& problem) { refuse(problem.whole); }
Explanation explain(const GroupedProblem& problem) { refuse(problem.whole); }
void run(const GroupedProblem& problem, void* /*workspace*/, std::size_t /*workspace_bytes*/, void* /*stream*/) {
  refuse(problem.whole);
}

// Without CUDA there is nobody to ask where a pointer points.
void require_host_memory(const Problem& /*problem*/) {}
void require_host_memory(const GroupedProblem& /*problem*/) {}
void require_readable_list(const GroupedProblem& /*problem*/) {}

}  // namespace plumb::detail::gpu
