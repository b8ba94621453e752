// The GPU back end for quantised operands, as the C interface sees it. Every function throws Error.
#pragma once

#include <cstddef>

#include "plan/conversion.hpp"
#include "runtime/gpu.hpp"

namespace plumb::detail::gpu::quantized {

std::size_t workspace_size(const Conversion& conversion);
void quantize(const Conversion& conversion, void* workspace, std::size_t workspace_limit, void* stream);
void dequantize(const Conversion& conversion, void* stream);

// A product first brings its operands into a form that a kernel reads, and then runs that kernel.
std::size_t workspace_size(const Problem& problem);
Explanation explain(const Problem& problem, std::size_t workspace_limit);
void run(const Problem& problem, void* workspace, std::size_t workspace_limit, void* stream);

std::size_t workspace_size(const GroupedProblem& problem);
Explanation explain(const GroupedProblem& problem);
void run(const GroupedProblem& problem, void* workspace, std::size_t workspace_limit, void* stream);

/// gpu::fuses_gate() of the product that is run once the operands are staged.
bool fuses_gate(const GroupedProblem& problem);

}  // namespace plumb::detail::gpu::quantized
