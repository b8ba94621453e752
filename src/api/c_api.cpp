// The C interface: validates, picks the back end, and turns exceptions into statuses.
#include <cmath>

#include "api/guarded.hpp"
#include "cpu/elements.hpp"
#include "cpu/grouped.hpp"
#include "cpu/matmul.hpp"
#include "cpu/quantize.hpp"
#include "plan/refuse.hpp"
#include "plan/validate.hpp"
#include "plumb/core/error.hpp"
#include "plumb/plumb.h"
#include "runtime/gpu.hpp"
#include "runtime/memory_kind.hpp"
#include "runtime/quantized.hpp"

namespace plumb::detail {
namespace {

std::size_t workspace_size(const Problem& problem) {
  if (problem.empty() || problem.device == PLUMB_HOST) return 0;
  return problem.quantized() ? gpu::quantized::workspace_size(problem) : gpu::workspace_size(problem);
}

void run(const Problem& problem, void* workspace, std::size_t workspace_bytes, void* stream) {
  if (problem.empty()) return;
  if (problem.device == PLUMB_HOST) {
    gpu::require_host_memory(problem);
    cpu::matmul(problem, cpu::threads_for(problem));
  } else if (problem.quantized()) {
    gpu::quantized::run(problem, workspace, workspace_bytes, stream);
  } else {
    gpu::run(problem, workspace, workspace_bytes, stream);
  }
}

gpu::Explanation explain(const Problem& problem, std::size_t workspace_bytes) {
  if (problem.empty()) return {"none", "the output has no elements"};
  if (problem.device != PLUMB_HOST) {
    return problem.quantized() ? gpu::quantized::explain(problem, workspace_bytes)
                               : gpu::explain(problem, workspace_bytes);
  }
  return {cpu::kernel_name(), "the operands are in host memory; threads: " + std::to_string(cpu::threads_for(problem))};
}

std::size_t workspace_size(const GroupedProblem& problem) {
  if (problem.whole.device == PLUMB_HOST) return 0;
  return problem.whole.quantized() ? gpu::quantized::workspace_size(problem) : gpu::workspace_size(problem);
}

// Even without an output there may be a status word to write.
void run(const GroupedProblem& problem, void* workspace, std::size_t workspace_bytes, void* stream) {
  if (problem.whole.device == PLUMB_HOST) {
    gpu::require_host_memory(problem);
    cpu::grouped_mm(problem);
  } else if (problem.whole.quantized()) {
    gpu::quantized::run(problem, workspace, workspace_bytes, stream);
  } else {
    gpu::run(problem, workspace, workspace_bytes, stream);
  }
}

gpu::Explanation explain(const GroupedProblem& problem) {
  if (problem.whole.device != PLUMB_HOST) {
    return problem.whole.quantized() ? gpu::quantized::explain(problem) : gpu::explain(problem);
  }
  return {cpu::kernel_name(), "the operands are in host memory; threads share the tiles of all groups"};
}

std::size_t workspace_size(const Conversion& conversion) {
  return conversion.empty() || conversion.device == PLUMB_HOST ? 0 : gpu::quantized::workspace_size(conversion);
}

/// Only in host memory can it be read.
void check_given_global(const Conversion& conversion) {
  if (!conversion.given_global) return;
  for (std::int64_t matrix = 0; matrix < conversion.batch; ++matrix) {
    const auto scale = cpu::read<float>(conversion.scaling.global.address_of(matrix, 0, 0));
    if (scale > 0 && std::isfinite(scale)) continue;
    refuse("scaling.global_scale is ", scale, "; it must be positive and finite in FP32");
  }
}

void quantize(const Conversion& conversion, void* workspace, std::size_t workspace_bytes, void* stream) {
  if (conversion.empty()) return;
  if (conversion.device == PLUMB_HOST) {
    gpu::require_host_memory(conversion);
    check_given_global(conversion);
    cpu::quantize(conversion);
  } else {
    gpu::quantized::quantize(conversion, workspace, workspace_bytes, stream);
  }
}

void dequantize(const Conversion& conversion, void* stream) {
  if (conversion.empty()) return;
  if (conversion.device == PLUMB_HOST) {
    gpu::require_host_memory(conversion);
    cpu::dequantize(conversion);
  } else {
    gpu::quantized::dequantize(conversion, stream);
  }
}

void check_info(const plumb_plan_info* info) {
  constexpr std::size_t kFirstReleaseSize = offsetof(plumb_plan_info, reason) + sizeof(plumb_plan_info::reason);
  if (info == nullptr) throw Error(PLUMB_INVALID_ARGUMENT, "info is null; it must point to a plumb_plan_info");
  if (info->size < kFirstReleaseSize) {
    throw Error(PLUMB_INVALID_ARGUMENT,
                "info.size is " + std::to_string(info->size) + "; it must be sizeof(plumb_plan_info)");
  }
}

void fill_info(plumb_plan_info& info, int device, const gpu::Explanation& plan) {
  info.workspace_bytes = plan.workspace_bytes;
  copy_text(info.backend, device == PLUMB_HOST ? "cpu" : "cuda");
  copy_text(info.kernel, plan.kernel.c_str());
  copy_text(info.reason, plan.reason.c_str());
}

}  // namespace
}  // namespace plumb::detail

namespace detail = plumb::detail;

plumb_status plumb_matmul_workspace_size(const plumb_matmul_args* args, size_t* bytes) {
  return detail::guarded([&] {
    detail::check_result(bytes);
    *bytes = detail::workspace_size(detail::validate_query(args));
  });
}

plumb_status plumb_matmul(const plumb_matmul_args* args, void* workspace, size_t workspace_bytes, void* stream) {
  return detail::guarded([&] {
    detail::run(detail::validate_call(args, workspace, workspace_bytes), workspace, workspace_bytes, stream);
  });
}

plumb_status plumb_matmul_explain(const plumb_matmul_args* args, size_t workspace_bytes, plumb_plan_info* info) {
  return detail::guarded([&] {
    detail::check_info(info);
    const detail::Problem problem = detail::validate_query(args);
    detail::fill_info(*info, problem.device, detail::explain(problem, workspace_bytes));
  });
}

plumb_status plumb_grouped_mm_workspace_size(const plumb_matmul_args* args, const plumb_groups* groups, size_t* bytes) {
  return detail::guarded([&] {
    detail::check_result(bytes);
    *bytes = detail::workspace_size(detail::validate_query(args, groups));
  });
}

plumb_status plumb_grouped_mm(const plumb_matmul_args* args, const plumb_groups* groups, void* workspace,
                              size_t workspace_bytes, void* stream) {
  return detail::guarded([&] {
    detail::run(detail::validate_call(args, groups, workspace, workspace_bytes, detail::gpu::require_readable_list),
                workspace, workspace_bytes, stream);
  });
}

plumb_status plumb_grouped_mm_explain(const plumb_matmul_args* args, const plumb_groups* groups,
                                      plumb_plan_info* info) {
  return detail::guarded([&] {
    detail::check_info(info);
    const detail::GroupedProblem problem = detail::validate_query(args, groups);
    detail::gpu::require_readable_list(problem);
    detail::fill_info(*info, problem.whole.device, detail::explain(problem));
  });
}

plumb_status plumb_quantize(const plumb_quantize_args* args, void* workspace, size_t workspace_bytes, void* stream) {
  return detail::guarded([&] {
    detail::quantize(detail::validate_quantize(args, workspace, workspace_bytes), workspace, workspace_bytes, stream);
  });
}

plumb_status plumb_quantize_workspace_size(const plumb_quantize_args* args, size_t* bytes) {
  return detail::guarded([&] {
    detail::check_result(bytes);
    *bytes = detail::workspace_size(detail::validate_query(args));
  });
}

plumb_status plumb_dequantize(const plumb_quantize_args* args, void* stream) {
  return detail::guarded([&] { detail::dequantize(detail::validate_dequantize(args), stream); });
}

int32_t plumb_device_count(void) {
  int count = 0;
  detail::guarded([&] { count = detail::gpu::device_count(); });
  return count;
}

const char* plumb_last_error(void) { return detail::last_error.data(); }

const char* plumb_version(void) { return PLUMB_VERSION; }
