#include "api/residence.hpp"

#include "api/checks.hpp"
#include "problem/groups.hpp"
#include "runtime/runtime.hpp"

namespace plumb::detail {
namespace {

void require_operands(const Problem& problem) {
  if (problem.empty()) return;
  const auto require = [&](const char* name, const auto& operand) {
    if (operand.type != DType::none) require_memory(name, operand.address, problem.device);
  };
  if (problem.k > 0) {
    require("a.data", problem.a);
    require("b.data", problem.b);
    require("a_scaling.scales.data", problem.a_scaling.scales);
    require("b_scaling.scales.data", problem.b_scaling.scales);
  }
  require("a_scaling.global_scale.data", problem.a_scaling.global);
  require("b_scaling.global_scale.data", problem.b_scaling.global);
  require("d.data", problem.output.d);
  require("c.data", problem.output.c);
  require("bias.data", problem.output.bias);
  require("alpha.data", problem.output.alpha);
  require("beta.data", problem.output.beta);
}

void require_lists(const Groups& groups, int device) {
  require_memory("groups.data", groups.data, device);
  if (groups.scales != 0) require_memory("groups.scales", groups.scales, device);
}

}  // namespace

void require_resident(const Problem& problem) {
  const Groups& groups = problem.groups;
  if (groups.status != 0) require_memory("groups.status", groups.status, problem.device);
  if (groups.has_tail() && problem.batch == 0)
    return require_operands(group_of(problem, 0, 0, problem.clamp(kGroupLimit)));
  if (groups.grouping == Grouping::host_list) {
    for (int index = 0; index < problem.batch; ++index)
      in_group(index, [&] { require_operands(host_group(problem, index)); });
  } else if (groups.present() && problem.batch > 0) {
    require_lists(groups, problem.device);
    const auto& [a, b] = groups.quantized_with;
    if (a.count > 0) require_memory("groups.a_offsets", a.address, problem.device);
    if (b.count > 0) require_memory("groups.b_offsets", b.address, problem.device);
  }
  if (!groups.is_list()) require_operands(problem);
}

void require_resident(const Conversion& conversion) {
  if (conversion.empty()) return;
  const int device = conversion.device;
  const Scaling& scaling = conversion.scaling;
  require_memory("values.data", conversion.values.address, device);
  require_memory("codes.data", conversion.codes.address, device);
  if (scaling.scales.address != 0) require_memory("scaling.scales.data", scaling.scales.address, device);
  if (scaling.global.present()) require_memory("scaling.global_scale.data", scaling.global.address, device);
  if (conversion.offsets.count > 0) require_memory("groups.data", conversion.offsets.address, device);
}

void require_readable_list(const Problem& problem) {
  if (problem.groups.grouping == Grouping::host_list && driver_is_running()) require_lists(problem.groups, PLUMB_HOST);
}

}  // namespace plumb::detail
