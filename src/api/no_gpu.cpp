// The GPU back end of a build without CUDA.
#include "plumb/core/error.hpp"
#include "runtime/gpu.hpp"
#include "runtime/memory_kind.hpp"
#include "runtime/moe.hpp"
#include "runtime/quantized.hpp"

namespace plumb::detail::gpu {
namespace {

template <typename Call>
[[noreturn]] void refuse(const Call& call) {
  throw Error(PLUMB_UNSUPPORTED, "device is " + std::to_string(call.device) +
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

std::size_t workspace_size(const moe::Layer& layer) { refuse(layer); }
void run(const moe::Layer& layer, std::span<const Region> /*memory*/, void* /*workspace*/,
         std::size_t /*workspace_bytes*/, void* /*stream*/) {
  refuse(layer);
}

namespace quantized {

std::size_t workspace_size(const Conversion& conversion) { refuse(conversion); }
void quantize(const Conversion& conversion, void* /*workspace*/, std::size_t /*workspace_bytes*/, void* /*stream*/) {
  refuse(conversion);
}
void dequantize(const Conversion& conversion, void* /*stream*/) { refuse(conversion); }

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

}  // namespace quantized

// Without CUDA there is nobody to ask where a pointer points.
void require_host_memory(const Problem& /*problem*/) {}
void require_host_memory(const GroupedProblem& /*problem*/) {}
void require_host_memory(const Conversion& /*conversion*/) {}
void require_memory(const char* /*name*/, std::uintptr_t /*address*/, int /*device*/) {}
void require_readable_list(const GroupedProblem& /*problem*/) {}

}  // namespace plumb::detail::gpu
