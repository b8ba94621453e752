// A quantised product is its staging passes and then a multiplication, chained by PDL.
#include "runtime/quantized.hpp"

#include "plan/pieces.hpp"
#include "plan/refuse.hpp"
#include "runtime/convert.hpp"
#include "runtime/fp4_stream.hpp"
#include "runtime/memory_kind.hpp"
#include "runtime/scaled_mma.hpp"

namespace plumb::detail::gpu::quantized {
namespace {

std::uintptr_t address_of(const void* workspace) { return __builtin_bit_cast(std::uintptr_t, workspace); }

void* after(const Staging& staging, void* workspace) { return static_cast<std::byte*>(workspace) + staging.bytes; }

/// The streaming kernel reads scales that the others need repacked, so it is asked before any pass is planned.
Staging stage(const Problem& problem, const Gpu& gpu, std::uintptr_t workspace = kSomeWorkspace,
              std::size_t workspace_limit = SIZE_MAX) {
  if (stream::plan_for(problem, gpu, workspace, workspace_limit)) return {.ready = {.whole = problem}};
  return plan_staging(problem, gpu, workspace, workspace_limit);
}

Staging stage(const GroupedProblem& problem, const Gpu& gpu, std::uintptr_t workspace = kSomeWorkspace) {
  if (stream::plan_for(problem, gpu)) return {.ready = problem};
  return plan_staging(problem, gpu, workspace);
}

/// Never less than the table of groups, so that a grouped call has a workspace whichever kernel runs.
std::size_t needed_bytes(const Staging& staging, const Gpu& gpu) {
  const auto streamed = stream::plan_for(staging.ready, gpu);
  return staging.bytes + std::max(gpu::workspace_size(staging.ready), streamed ? streamed->workspace_bytes : 0);
}

void require_room(const Staging& staging, std::size_t needed, std::size_t workspace_limit) {
  if (workspace_limit >= needed) return;
  refuse("workspace_bytes is ", workspace_limit, ", but this product (", pass_names(staging).c_str(),
         "multiply) needs ", needed);
}

Explanation with_passes(const Staging& staging, Explanation multiplication) {
  multiplication.kernel.insert(0, pass_names(staging));
  multiplication.workspace_bytes += staging.bytes;
  const auto either = [&](auto Passes::* pass) { return staging.passes[0].*pass || staging.passes[1].*pass; };
  std::string& reason = multiplication.reason;
  if (either(&Passes::repack) || either(&Passes::repack_scales))
    reason.insert(0, "the kernel reads lines along K that start on the 16-byte grid; ");
  if (either(&Passes::quantize)) reason.insert(0, "a 16-bit operand beside FP8 is quantised first; ");
  if (either(&Passes::dequantize)) reason.insert(0, "FP4 is decoded once, into the workspace; ");
  return multiplication;
}

Explanation explain_multiplication(const Staging& staging, const Gpu& gpu, std::size_t workspace_limit) {
  if (const auto plan = stream::plan_for(staging.ready.whole, gpu, kSomeWorkspace, workspace_limit))
    return stream::explain(*plan);
  if (staging.multiplier == Multiplier::planned) return gpu::explain(staging.product(0), workspace_limit);
  if (staging.multiplier == Multiplier::fp4_pair) return {"fp4-pair", "both operands are FP4 of one format"};
  return {"portable-fp8", gpu.hopper ? "the workspace has no room to repack an operand that TMA cannot read along K"
                                     : "the Hopper kernel needs sm_90"};
}

}  // namespace

std::size_t workspace_size(const Problem& problem) {
  const Gpu& gpu = gpu_facts(problem.device);
  const Staging staging = stage(problem, gpu);
  if (const auto plan = stream::plan_for(staging.ready.whole, gpu)) return staging.bytes + plan->workspace_bytes;
  return staging.bytes + (staging.multiplier == Multiplier::planned ? gpu::workspace_size(staging.product(0)) : 0);
}

Explanation explain(const Problem& problem, std::size_t workspace_limit) {
  const Gpu& gpu = gpu_facts(problem.device);
  const Staging staging = stage(problem, gpu, kSomeWorkspace, workspace_limit);
  require_room(staging, staging.bytes, workspace_limit);
  return with_passes(staging, explain_multiplication(staging, gpu, workspace_limit - staging.bytes));
}

void run(const Problem& problem, void* workspace, std::size_t workspace_limit, void* stream) {
  const Gpu& gpu = gpu_facts(problem.device);
  const Staging staging = stage(problem, gpu, address_of(workspace), workspace_limit);
  require_room(staging, staging.bytes, workspace_limit);
  const auto streamed = stream::plan_for(staging.ready.whole, gpu, address_of(after(staging, workspace)),
                                         workspace_limit - staging.bytes);
  if (!streamed && !staging.launches() && staging.multiplier == Multiplier::planned)
    return gpu::run(staging.ready.whole, workspace, workspace_limit, stream);

  const DeviceScope scope(problem.device);
  require_device_memory(problem, workspace, workspace_limit);
  const Queue queue{problem.device, static_cast<cudaStream_t>(stream), problem.options};
  convert::run_passes(queue, staging);
  if (streamed) return stream::multiply(queue, *streamed);
  if (staging.multiplier == Multiplier::planned) {
    for (std::int64_t index = 0; index < staging.products(); ++index)
      gpu::run(staging.product(index), after(staging, workspace), workspace_limit - staging.bytes, stream);
    return;
  }
  for_each_piece(staging.ready.whole, [&](const Problem& piece) {
    if (staging.multiplier == Multiplier::fp4_pair) return multiply_fp4_pair(queue, piece);
    multiply_portable_fp8(queue, piece);
  });
}

std::size_t workspace_size(const GroupedProblem& problem) {
  const Gpu& gpu = gpu_facts(problem.whole.device);
  return needed_bytes(stage(problem, gpu), gpu);
}

Explanation explain(const GroupedProblem& problem) {
  const Gpu& gpu = gpu_facts(problem.whole.device);
  const Staging staging = stage(problem, gpu);
  const auto streamed = stream::plan_for(staging.ready, gpu);
  Explanation explanation = with_passes(staging, streamed ? stream::explain(*streamed) : gpu::explain(staging.ready));
  explanation.workspace_bytes = needed_bytes(staging, gpu);
  return explanation;
}

void run(const GroupedProblem& problem, void* workspace, std::size_t workspace_limit, void* stream) {
  const int device = problem.whole.device;
  const Gpu& gpu = gpu_facts(device);
  const Staging staging = stage(problem, gpu, address_of(workspace));
  const auto streamed = stream::plan_for(staging.ready, gpu, address_of(after(staging, workspace)));
  if (!streamed && !staging.launches()) return gpu::run(staging.ready, workspace, workspace_limit, stream);

  require_room(staging, needed_bytes(staging, gpu), workspace_limit);
  const DeviceScope scope(device);
  require_device_memory(problem, workspace);
  const Queue queue{device, static_cast<cudaStream_t>(stream), problem.whole.options};
  convert::run_passes(queue, staging);
  if (streamed) return stream::multiply(queue, *streamed);
  gpu::run(staging.ready, after(staging, workspace), workspace_limit - staging.bytes, stream);
}

bool fuses_gate(const GroupedProblem& problem) {
  const Gpu& gpu = gpu_facts(problem.whole.device);
  const Staging staging = stage(problem, gpu);
  return stream::plan_for(staging.ready, gpu) || gpu::fuses_gate(staging.ready);
}

}  // namespace plumb::detail::gpu::quantized
