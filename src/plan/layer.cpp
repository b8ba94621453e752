// A mixture-of-experts layer is one of its passes, with as few launches of the set-up kernel as will do.
#include <utility>

#include "plan/layer_pass.hpp"

namespace plumb::detail {
namespace {

/// Whether a kernel can set up both. For quantised products there are only those of a forward pass.
bool can_join(const SetUpGroups& first, const SetUpGroups& step) {
  if (!first.general() && !step.general()) return first.joined + 1 < kMostJoinedSetUps;
  return first.general() && first.joined == 0 && first.of_experts() && first.form() == step.form() &&
         first.problem.a.type == step.problem.a.type;
}

/// A set-up reads only the offsets, so later ones can move into the first one's launch.
void join_set_ups(Steps& steps) {
  SetUpGroups* first = nullptr;
  std::size_t next = 0;  // The place after those that have been joined.
  for (std::size_t index = 0; index < steps.size(); ++index) {
    auto* const step = std::get_if<SetUpGroups>(&steps[index]);
    if (step == nullptr || !step->kernels.hopper || step->problem.groups.splits > 1) continue;
    if (first == nullptr || !can_join(*first, *step)) {
      first = step;
      next = index + 1;
      continue;
    }
    step->prefetch = {};
    ++first->joined;
    for (std::size_t place = index; place > next; --place) std::swap(steps[place], steps[place - 1]);
    ++next;
  }
}

}  // namespace

Plan plan(const moe::Layer& layer, const Target& target, Workspace workspace) {
  Plan result;
  Planner planner(result, target, layer.options, workspace);
  layer.gradients ? moe::add_backward(planner, layer, *layer.gradients) : moe::add_forward(planner, layer);
  if (target.arch == Arch::sm90 && layer.options.sm_limit == 0 && !planner.reuses_memory()) join_set_ups(result.steps);
  return result;
}

}  // namespace plumb::detail
