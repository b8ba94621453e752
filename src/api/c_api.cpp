// The C interface. Each function validates, plans once, and then runs the plan, returns its size or describes it.
#include "api/checks.hpp"
#include "api/guarded.hpp"
#include "api/residence.hpp"
#include "api/validate.hpp"
#include "api/validate_moe.hpp"
#include "cpu/matmul.hpp"
#include "cpu/run.hpp"
#include "plan/plan.hpp"
#include "problem/refuse.hpp"
#include "runtime/runtime.hpp"

namespace plumb::detail {
namespace {

const Target& target_of(int device) {
  static constexpr Target kHost;
  return device == PLUMB_HOST ? kHost : gpu_target(device);
}

/// Such a call succeeds on any device. Groups may have a status word to write.
bool does_nothing(const Problem& problem) { return problem.empty() && !problem.groups.present(); }
bool does_nothing(const KeptProduct& call) { return call.problem.empty(); }
bool does_nothing(const Conversion& conversion) { return conversion.empty(); }
bool does_nothing(const BothForms& both) { return both.straight.empty(); }
bool does_nothing(const moe::Layer& /*layer*/) { return false; }

template <class Call>
Plan plan_of(const Call& call, Workspace workspace = {}) {
  return plan(call, target_of(does_nothing(call) ? PLUMB_HOST : call.device), workspace);
}

template <class Call, class RequireResident>
void run(const Call& call, const RequireResident& require_operands, void* workspace, std::size_t bytes, void* stream) {
  if (does_nothing(call)) return;
  const auto address = reinterpret_cast<std::uintptr_t>(workspace);
  const Plan steps = plan_of(call, {address, bytes});
  if (steps.workspace_bytes > bytes)
    refuse("workspace_bytes is ", bytes, ", but this call needs at least ", steps.workspace_bytes,
           "; pass what its size query returns");
  const auto check_memory = [&] {
    require_operands();
    if (steps.workspace_bytes > 0) require_memory("workspace", address, {call.device, stream});
  };
  if (call.device == PLUMB_HOST) {
    if (driver_is_running()) check_memory();
    return cpu::run(steps);
  }
  const DeviceScope scope(call.device);
  check_memory();
  launch(steps, {call.device, stream, call.options});
}

template <class Call>
void run(const Call& call, void* workspace, std::size_t bytes, void* stream) {
  run(call, [&] { require_resident(call, stream); }, workspace, bytes, stream);
}

void run_layer(moe::Call call, void* workspace, std::size_t bytes, void* stream) {
  const std::span<const Region> operands = call.checked_regions(workspace, bytes);
  const auto require_operands = [&] {
    for (const Region& region : operands)
      require_memory(region.name, region.bytes.lowest, {call.layer().device, stream});
  };
  run(call.layer(), require_operands, workspace, bytes, stream);
}

template <class Validate>
plumb_status query_size(std::size_t* bytes, const Validate& validate) {
  return guarded([&] {
    if (bytes == nullptr) refuse("bytes is null; it must point to a size_t");
    *bytes = plan_of(validate()).workspace_bytes;
  });
}

Explanation explain_on_host(const Problem& problem) {
  if (problem.groups.present())
    return {cpu::kernel_name(), "the operands are in host memory; threads share the tiles of all groups"};
  return {cpu::kernel_name(), "the operands are in host memory; threads: " + std::to_string(cpu::threads_for(problem))};
}

template <class Validate>
plumb_status describe(plumb_plan_info* info, Workspace workspace, const Validate& validate) {
  return guarded([&] {
    constexpr std::size_t kFirstReleaseSize = offsetof(plumb_plan_info, reason) + sizeof(plumb_plan_info::reason);
    if (info == nullptr) refuse("info is null; it must point to a plumb_plan_info");
    if (info->size < kFirstReleaseSize) refuse("info.size is ", info->size, "; it must be sizeof(plumb_plan_info)");
    const Problem problem = validate();
    require_readable_list(problem);
    const Plan steps = plan_of(problem, workspace);
    const bool on_host = problem.device == PLUMB_HOST;
    Explanation words = on_host && !does_nothing(problem) ? explain_on_host(problem) : explain(steps);
    if (const std::string advice = does_nothing(problem) ? "" : target_of(problem.device).advice; !advice.empty())
      words.reason = advice + "; " + words.reason;
    info->workspace_bytes = steps.workspace_bytes;
    copy_text(info->backend, on_host ? "cpu" : "cuda");
    copy_text(info->kernel, words.kernel.c_str());
    copy_text(info->reason, words.reason.c_str());
  });
}

}  // namespace
}  // namespace plumb::detail

using namespace plumb::detail;  // NOLINT(*-using-namespace)

plumb_status plumb_matmul(const plumb_matmul_args* args, void* workspace, size_t workspace_bytes, void* stream) {
  return guarded([&] { run(validate_call(args, workspace, workspace_bytes), workspace, workspace_bytes, stream); });
}

plumb_status plumb_matmul_with_pre_activation(const plumb_matmul_args* args, const plumb_matrix* pre_activation,
                                              void* workspace, size_t workspace_bytes, void* stream) {
  return guarded([&] {
    run(validate_call(args, pre_activation, workspace, workspace_bytes), workspace, workspace_bytes, stream);
  });
}

plumb_status plumb_matmul_workspace_size(const plumb_matmul_args* args, size_t* bytes) {
  return query_size(bytes, [&] { return validate_query(args); });
}

plumb_status plumb_matmul_explain(const plumb_matmul_args* args, size_t workspace_bytes, plumb_plan_info* info) {
  return describe(info, {.bytes = workspace_bytes}, [&] { return validate_query(args); });
}

plumb_status plumb_grouped_mm(const plumb_matmul_args* args, const plumb_groups* groups, void* workspace,
                              size_t workspace_bytes, void* stream) {
  return guarded([&] {
    run(validate_call(args, groups, workspace, workspace_bytes, require_readable_list), workspace, workspace_bytes,
        stream);
  });
}

plumb_status plumb_grouped_mm_workspace_size(const plumb_matmul_args* args, const plumb_groups* groups, size_t* bytes) {
  return query_size(bytes, [&] {
    Problem problem = validate_query(args, groups);
    if (problem.groups.is_list()) problem.groups.grouping = Grouping::list;  // The size does not depend on the entries.
    return problem;
  });
}

plumb_status plumb_grouped_mm_explain(const plumb_matmul_args* args, const plumb_groups* groups,
                                      plumb_plan_info* info) {
  return describe(info, {}, [&] { return validate_query(args, groups); });
}

plumb_status plumb_quantize(const plumb_quantize_args* args, void* workspace, size_t workspace_bytes, void* stream) {
  return guarded([&] { run(validate_quantize(args, workspace, workspace_bytes), workspace, workspace_bytes, stream); });
}

plumb_status plumb_quantize_workspace_size(const plumb_quantize_args* args, size_t* bytes) {
  return query_size(bytes, [&] { return validate_query(args); });
}

plumb_status plumb_quantize_both(const plumb_quantize_args* args, const plumb_quantize_args* transposed,
                                 void* workspace, size_t workspace_bytes, void* stream) {
  return guarded([&] {
    run(validate_quantize(args, transposed, workspace, workspace_bytes), workspace, workspace_bytes, stream);
  });
}

plumb_status plumb_quantize_both_workspace_size(const plumb_quantize_args* args, const plumb_quantize_args* transposed,
                                                size_t* bytes) {
  return query_size(bytes, [&] { return validate_query(args, transposed); });
}

plumb_status plumb_dequantize(const plumb_quantize_args* args, void* stream) {
  return guarded([&] { run(validate_dequantize(args), nullptr, 0, stream); });
}

plumb_status plumb_moe(const plumb_moe_args* args, void* workspace, size_t workspace_bytes, void* stream) {
  return guarded([&] { run_layer(moe::Call(args), workspace, workspace_bytes, stream); });
}

plumb_status plumb_moe_workspace_size(const plumb_moe_args* args, size_t* bytes) {
  return query_size(bytes, [&] { return moe::Call(args).layer(); });
}

plumb_status plumb_moe_backward(const plumb_moe_args* args, const plumb_moe_gradients* gradients, void* workspace,
                                size_t workspace_bytes, void* stream) {
  return guarded([&] { run_layer(moe::Call(args, gradients), workspace, workspace_bytes, stream); });
}

plumb_status plumb_moe_backward_workspace_size(const plumb_moe_args* args, const plumb_moe_gradients* gradients,
                                               size_t* bytes) {
  return query_size(bytes, [&] { return moe::Call(args, gradients).layer(); });
}

plumb_status plumb_load_kernels(int32_t device) {
  return guarded([&] {
    check_device(device);
    if (target_of(device).arch == Arch::host) return;
    const DeviceScope scope(device);
    load_kernels(device);
  });
}

plumb_status plumb_device_advice(int32_t device, const char** advice) {
  return guarded([&] {
    if (advice == nullptr) refuse("advice is null; it must point to a const char*");
    check_device(device);
    *advice = target_of(device).advice;
  });
}

int32_t plumb_device_count(void) {
  int count = 0;
  guarded([&] { count = device_count(); });
  return count;
}

const char* plumb_last_error(void) { return last_error.data(); }

const char* plumb_version(void) { return PLUMB_VERSION; }
