// The GPU back end for grouped products.
#include <algorithm>
#include <span>
#include <string>

#include "kernels/grouped/table.hpp"
#include "kernels/lines_view.hpp"
#include "runtime/gpu.hpp"
#include "runtime/launcher.hpp"
#include "runtime/memory_kind.hpp"

namespace plumb::detail::gpu {
namespace {

struct GroupedPlan {
  GroupKernels kernels;
  bool portable;  ///< Some group may need the portable kernel.
  int sms;
};

GroupedPlan plan_for(const GroupedProblem& problem) {
  const Gpu& gpu = gpu_facts(problem.whole.device);
  const int sms = Profile{.options = problem.whole.options, .gpu = gpu}.sms();
  const bool hopper = gpu.hopper && size_of(problem.whole.a.type) == 2;
  bool aligned = always_aligned(problem);
  if (problem.grouping == Grouping::host_list) {
    aligned = std::ranges::all_of(host_entries(problem), [&](const plumb_group& entry) {
      const Problem group = problem.group(entry);
      return group.empty() || tma_can_read(group);
    });
  }
  // A pair of blocks shares a group's rows. If they are few, that saves less than keeping in step costs.
  const bool few_rows = problem.has_tail() && problem.axis() <= kWidestGroupTile * problem.whole.batch;
  return {{hopper, few_rows ? 1 : std::min(sms, 2)}, !hopper || !aligned, sms};
}

void upload(const Queue& queue, std::span<const plumb_group> list, Ptr<plumb_group, Space::global> to) {
  static Launcher launch(upload_entry());
  for (std::size_t first = 0; first < list.size(); first += UploadParams::kMostGroups) {
    const auto part = list.subspan(first, std::min<std::size_t>(UploadParams::kMostGroups, list.size() - first));
    UploadParams params{
        .to = {to + first}, .count = static_cast<int>(part.size()), .release_early = queue.release_early()};
    std::ranges::copy(part, params.groups);
    launch(queue, 1, 1, params);
  }
}

void set_up(const Queue& queue, const GroupedProblem& problem, const GroupedPlan& plan, const GroupTable& table) {
  static Launcher launch_portable(portable_setup_entry());
  static Launcher launch_any(hopper_setup_entry(false));
  static Launcher launch_rows(hopper_setup_entry(true));
  auto& launch_hopper = problem.grouping == Grouping::split_m ? launch_rows : launch_any;
  // One block orders the groups. The others describe them, unless it is alone.
  const int blocks = std::min(plan.sms, 1 + ceil_div(table.groups, kSetupRolesPerBlock));
  GroupSetupParams params{.problem = problem,
                          .table = table,
                          .kernels = plan.kernels,
                          .groups_per_role = ceil_div(table.groups, std::max(1, blocks - 1) * kSetupRolesPerBlock),
                          .release_early = queue.release_early()};
  if (plan.kernels.hopper) {
    const std::uintptr_t anywhere = table.maps.align_down<256>().address();
    params.models[0] = make_load_map<FeedBox>(aligned_view({.address = anywhere, .count = 1, .length = 64}));
    params.models[1] = make_load_map<FeedBox>(aligned_view({.address = anywhere, .count = 1, .length = 128}));
  }
  (plan.kernels.hopper ? launch_hopper : launch_portable)(queue, blocks, 1, params);
}

void multiply(const Queue& queue, DType type, const GroupedPlan& plan, const GroupTable& table) {
  static Launcher launch_hopper(hopper_grouped_entry());
  static Launcher launch_half(portable_grouped_entry(2));
  static Launcher launch_float(portable_grouped_entry(4));
  if (plan.kernels.hopper) {
    const int cluster = plan.kernels.cluster;
    launch_hopper(queue, plan.sms / cluster * cluster, cluster,
                  {{table, {cluster, 1}, type}, table, {}, queue.release_early()});
  }
  if (plan.portable)
    (size_of(type) == 2 ? launch_half : launch_float)(queue, plan.sms, 1, {table, type, queue.release_early()});
}

}  // namespace

bool fuses_gate(const GroupedProblem& /*problem*/) { return false; }

std::size_t workspace_size(const GroupedProblem& problem) {
  gpu_facts(problem.whole.device);
  return GroupWorkspacePlan(problem.whole.batch).arena.bytes();
}

Explanation explain(const GroupedProblem& problem) {
  const GroupedPlan plan = plan_for(problem);
  const std::size_t bytes = workspace_size(problem);
  if (!plan.kernels.hopper)
    return {"portable-grouped 128x128", "the Hopper kernel needs sm_90 and 16-bit inputs", bytes};
  const std::string hopper = "hopper-grouped 128x(32..256)x64";
  if (!plan.portable)
    return {hopper, "every group is on the 16-byte grid; each gets the tile width that fits it", bytes};
  return {hopper + " + portable-grouped 128x128",
          "a group may be off the 16-byte grid, so the device sends each to the kernel that can read it", bytes};
}

void run(const GroupedProblem& problem, void* workspace, std::size_t workspace_limit, void* stream) {
  const GroupedPlan plan = plan_for(problem);
  const GroupWorkspacePlan slots(problem.whole.batch);
  if (workspace_limit < slots.arena.bytes()) {
    throw Error(PLUMB_INVALID_ARGUMENT,
                "workspace_bytes is " + std::to_string(workspace_limit) +
                    ", but a grouped product needs all that was queried: " + std::to_string(slots.arena.bytes()));
  }
  const DeviceScope scope(problem.whole.device);
  require_device_memory(problem, workspace);

  const Queue queue{problem.whole.device, static_cast<cudaStream_t>(stream), problem.whole.options};
  const auto memory = slots.arena.bind(global_ptr(static_cast<std::byte*>(workspace)));
  const GroupTable table{memory[slots.maps], memory[slots.records], memory[slots.entries],
                         static_cast<int>(problem.whole.batch) + (problem.has_tail() ? 1 : 0)};
  GroupedProblem on_device = problem;
  if (problem.grouping == Grouping::host_list) {
    upload(queue, host_entries(problem), memory[slots.list]);
    on_device.data = memory[slots.list].address();
  }
  set_up(queue, on_device, plan, table);
  if (table.groups > 0) multiply(queue, problem.whole.a.type, plan, table);
}

}  // namespace plumb::detail::gpu
