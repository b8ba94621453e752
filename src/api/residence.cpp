#include "api/residence.hpp"

#include "api/checks.hpp"
#include "problem/groups.hpp"
#include "runtime/runtime.hpp"

namespace plumb::detail {
namespace {

void require_operands(const Problem& problem, Residence residence) {
  if (problem.empty()) return;
  const auto require = [&](const char* name, const auto& operand) {
    if (operand.type != DType::none) require_memory(name, operand.address, residence);
  };
  if (problem.k > 0) {
    require("a.data", problem.a);
    require("b.data", problem.b);
    require("a_scaling.scales.data", problem.a_scaling.scales);
    require("b_scaling.scales.data", problem.b_scaling.scales);
    require("a_zero_points.data", problem.a_scaling.zero_points);
    require("b_zero_points.data", problem.b_scaling.zero_points);
  }
  require("a_scaling.global_scale.data", problem.a_scaling.global);
  require("b_scaling.global_scale.data", problem.b_scaling.global);
  require("d.data", problem.output.d);
  require("c.data", problem.output.c);
  require("bias.data", problem.output.bias);
  require("alpha.data", problem.output.alpha);
  require("beta.data", problem.output.beta);
}

void require_lists(const Groups& groups, Residence residence) {
  require_memory("groups.data", groups.data, residence);
  if (groups.scales != 0) require_memory("groups.scales", groups.scales, residence);
}

}  // namespace

void require_resident(const Problem& problem, void* stream) {
  const Residence residence{problem.device, stream};
  const Groups& groups = problem.groups;
  if (groups.status != 0) require_memory("groups.status", groups.status, residence);
  if (groups.has_tail() && problem.batch == 0)
    return require_operands(group_of(problem, 0, 0, problem.clamp(kGroupLimit)), residence);
  if (groups.grouping == Grouping::host_list) {
    for (int index = 0; index < problem.batch; ++index)
      in_group(index, [&] { require_operands(host_group(problem, index), residence); });
  } else if (groups.present() && problem.batch > 0) {
    require_lists(groups, residence);
    const auto& [a, b] = groups.quantized_with;
    if (a.count > 0) require_memory("groups.a_offsets", a.address, residence);
    if (b.count > 0) require_memory("groups.b_offsets", b.address, residence);
  }
  if (!groups.is_list()) require_operands(problem, residence);
}

void require_resident(const KeptProduct& call, void* stream) {
  require_resident(call.problem, stream);
  require_memory("pre_activation.data", call.pre_activation.address, {call.device, stream});
}

void require_resident(const Conversion& conversion, void* stream) {
  if (conversion.empty()) return;
  const Residence residence{conversion.device, stream};
  const Scaling& scaling = conversion.scaling;
  require_memory("values.data", conversion.values.address, residence);
  require_memory("codes.data", conversion.codes.address, residence);
  if (scaling.scales.address != 0) require_memory("scaling.scales.data", scaling.scales.address, residence);
  if (scaling.global.present()) require_memory("scaling.global_scale.data", scaling.global.address, residence);
  if (scaling.zero_points.present()) require_memory("zero_points.data", scaling.zero_points.address, residence);
  if (conversion.offsets.count > 0) require_memory("groups.data", conversion.offsets.address, residence);
}

void require_resident(const BothForms& both, void* stream) {
  require_resident(both.straight, stream);
  require_resident(both.transposed, stream);
}

void require_readable_list(const Problem& problem) {
  if (problem.groups.grouping == Grouping::host_list && driver_is_running())
    require_lists(problem.groups, {PLUMB_HOST});
}

}  // namespace plumb::detail
