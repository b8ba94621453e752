// The GPU back end for grouped products.
#include <algorithm>
#include <cstring>
#include <string>

#include "kernels/grouped/table.hpp"
#include "kernels/lines_view.hpp"
#include "plan/pairing.hpp"
#include "plan/plan.hpp"
#include "runtime/fp4_weights.hpp"
#include "runtime/gpu.hpp"
#include "runtime/launcher.hpp"
#include "runtime/memory_kind.hpp"
#include "runtime/scaled_mma.hpp"

namespace plumb::detail::gpu {
namespace {

GroupedPlan plan_for(const GroupedProblem& problem) { return plan_groups(problem, gpu_facts(problem.whole.device)); }

GateParams gate_params(const GroupedProblem& problem) {
  return {problem.gate, problem.whole.output.d, problem.whole.n};
}

template <class T, int AlignBits>
std::uintptr_t upload(const Queue& queue, std::uintptr_t list, std::int64_t count,
                      BitPtr<T, Space::global, AlignBits> to) {
  static Launcher launch(upload_entry());
  const auto from = unsafe_assume<const std::uint64_t, Space::global>(list);
  const std::int64_t words = count * std::int64_t{sizeof(T) / 8};
  for (std::int64_t first = 0; first < words; first += UploadParams::kMostWords) {
    UploadParams params{.to = {to.template as<std::uint64_t>() + first},
                        .count = static_cast<int>(std::min<std::int64_t>(UploadParams::kMostWords, words - first)),
                        .release_early = queue.release_early()};
    std::memcpy(params.words, raw_pointer(from + first), 8 * params.count);
    launch(queue, 1, 1, params);
  }
  return to.address();
}

template <class T>
void make_models(Pending<FeedMapOf<T>> (&models)[2], const GroupTable& table) {
  for (const int promoted : {0, 1}) {
    const Lines anywhere{
        .address = table.maps.align_down<256>().address(), .count = 1, .length = (128 << promoted) / int{sizeof(T)}};
    models[promoted] = make_load_map<FeedBoxOf<T>>(aligned_view<T>(anywhere));
  }
}

void set_up(const Queue& queue, const GroupedProblem& problem, const GroupedPlan& plan, const GroupTable& table) {
  static Launcher launch_portable(portable_setup_entry());
  static Launcher<GroupSetupParams> launch_hopper[2][2] = {
      {Launcher(hopper_setup_entry(false, false)), Launcher(hopper_setup_entry(false, true))},
      {Launcher(hopper_setup_entry(true, false)), Launcher(hopper_setup_entry(true, true))}};
  // One block orders the groups. The others describe them, unless it is alone.
  const int blocks = std::min(plan.sms, 1 + ceil_div(table.groups, kSetupRolesPerBlock));
  const WarmWeights weights = plan_warming(problem, plan);
  GroupSetupParams params{.problem = problem,
                          .table = table,
                          .weights = weights,
                          .kernels = plan.kernels,
                          .table_blocks = blocks,
                          .groups_per_role = ceil_div(table.groups, std::max(1, blocks - 1) * kSetupRolesPerBlock),
                          .release_early = queue.release_early()};
  if (!plan.kernels.hopper) return launch_portable(queue, blocks, 1, params);
  plan.spec.family == Family::fp8 ? make_models(params.models.bytes, table) : make_models(params.models.halves, table);
  launch_hopper[int{problem.grouping == Grouping::split_m}][int{plan.spec.scaled() || problem.group_alphas != 0}](
      queue, blocks + weights.tiles, 1, params);
}

template <KernelSpec Spec, bool MayGate>
void multiply_on_hopper(const Queue& queue, const GroupedProblem& problem, const GroupedPlan& plan,
                        const GroupTable& table) {
  using Kernel = GroupedInstance<Spec.family, Spec.tile_n, Spec.stages, MayGate>;
  static Launcher launch(Kernel::entry());
  const Problem whole = keeps_sides(problem.whole, problem.grouping) ? problem.whole.transposed() : problem.whole;
  const int cluster = plan.kernels.cluster;
  const GateParams gate = gate_params(problem);
  const Format weights =
      (problem.grouping == Grouping::split_k ? with_row_major_output(whole) : whole).b_scaling.format;
  const Promotion promotion =
      plan.kernels.weights_as_b ? stepwise_promotion({.format = weights}) : Promotion::by_element;
  const GroupedFeeds groups{table, {cluster, 1}, whole.a.type, promotion, gate.bands};
  const auto feeds = [&]() -> typename Kernel::MathParams {
    if constexpr (Spec.family == Family::fp4) {
      if (whole.k == 0 || whole.empty()) return {{.format = whole.b_scaling.format}, groups};
      const auto box_rows = round_up<8>(
          plan.kernels.banded ? RowBands::kRows : static_cast<int>(std::min<std::int64_t>(whole.n, kGroupTileM)));
      const Eviction eviction = Spec.tile_n < kWidestGroupTile ? Eviction::first : Eviction::normal;
      return {make_fp4_weights<Spec.tile_k()>(lines_of_b(whole), whole.b_scaling, whole.batch, box_rows, eviction),
              groups};
    } else {
      return groups;
    }
  };
  launch(queue, plan.sms / cluster * cluster, cluster, {feeds(), table, gate, queue.release_early()});
}

void gather_and_multiply(const Queue& queue, const GroupedProblem& problem, const GroupedPlan& plan,
                         const GroupTable& table) {
  static Launcher launch(gathering_entry());
  const Operand& a = problem.whole.a;
  const GateParams gate = gate_params(problem);
  const IndexedRows rows{unsafe_assume<Half, Space::global, 16>(a.address), static_cast<int>(a.row_stride / 8),
                         unsafe_assume<int, Space::global>(problem.a_rows)};
  const GroupedFeeds groups{.table = table, .type = a.type, .bands = gate.bands};
  launch(queue, plan.sms, 1, {{groups, rows}, table, gate, queue.release_early()});
}

template <KernelSpec... Specs>
void multiply_on_any(const Queue& queue, const GroupedProblem& problem, const GroupedPlan& plan,
                     const GroupTable& table) {
  const auto multiply_if_planned = [&]<KernelSpec Spec>() {
    if (plan.spec != Spec) return;
    if (problem.gate.present()) return multiply_on_hopper<Spec, true>(queue, problem, plan, table);
    multiply_on_hopper<Spec, !has_ungated_instance(Spec)>(queue, problem, plan, table);
  };
  (multiply_if_planned.template operator()<Specs>(), ...);
}

void multiply(const Queue& queue, const GroupedProblem& problem, const GroupedPlan& plan, const GroupTable& table) {
  static Launcher<PortableGroupedParams> launch_portable[2][2] = {
      {Launcher(portable_grouped_entry(2, false)), Launcher(portable_grouped_entry(2, true))},
      {Launcher(portable_grouped_entry(4, false)), Launcher(portable_grouped_entry(4, true))}};
  if (problem.a_rows != 0) return gather_and_multiply(queue, problem, plan, table);
  if (plan.kernels.hopper)
    multiply_on_any<kGroupedPlain, kGroupedFp8, kGroupedFp8Narrow, kGroupedFp4, kGroupedFp4Narrow>(queue, problem, plan,
                                                                                                   table);
  if (!plan.portable) return;
  if (is_fp4_pair(problem.whole)) return multiply_fp4_pair(queue, problem, table, plan.sms);
  const GateParams gate = gate_params(problem);
  if (problem.whole.quantized()) return multiply_portable_fp8(queue, table, gate, plan.sms);
  const DType type = problem.whole.a.type;
  launch_portable[size_of(type) / 4][int{gate.present()}](queue, plan.sms, 1,
                                                          {table, gate, type, queue.release_early()});
}

}  // namespace

bool fuses_gate(const GroupedProblem& problem) { return detail::fuses_gate(problem, plan_for(problem)); }
bool fuses_gather(const GroupedProblem& problem) { return detail::fuses_gather(problem, plan_for(problem)); }

std::size_t workspace_size(const GroupedProblem& problem) {
  gpu_facts(problem.whole.device);
  return GroupWorkspacePlan(problem.whole.batch).arena.bytes();
}

Explanation explain(const GroupedProblem& problem) {
  const GroupedPlan plan = plan_for(problem);
  const std::size_t bytes = workspace_size(problem);
  if (is_fp4_pair(problem.whole)) return {"sm120-grouped-fp4 128x128", "both operands are FP4", bytes};
  const std::string grouped =
      !plan.spec.scaled() ? "-grouped " : (plan.spec.family == Family::fp8 ? "-grouped-fp8 " : "-grouped-fp4 ");
  const std::string portable = "portable" + grouped + "128x128";
  if (!plan.kernels.hopper) return {portable, "the Hopper kernel needs sm_90 and inputs of at most 16 bits", bytes};
  const std::string hopper =
      "hopper" + grouped + "128x(.." + std::to_string(plan.spec.tile_n) + ")x" + std::to_string(plan.spec.tile_k());
  if (!plan.portable)
    return {hopper, "every group is on the 16-byte grid; each gets the tile width that fits it", bytes};
  return {hopper + " + " + portable,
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
  const GroupTable table{
      memory[slots.maps], memory[slots.records], memory[slots.entries],
      static_cast<int>(problem.whole.batch) + (problem.has_tail() && !problem.gate.present() ? 1 : 0)};
  GroupedProblem on_device = problem;
  if (problem.grouping == Grouping::host_list) {
    on_device.data = upload(queue, problem.data, problem.whole.batch, memory[slots.list]);
    if (problem.scales != 0)
      on_device.scales = upload(queue, problem.scales, problem.whole.batch, memory[slots.list_scales]);
  }
  set_up(queue, on_device, plan, table);
  if (table.groups > 0) multiply(queue, problem, plan, table);
}

}  // namespace plumb::detail::gpu
