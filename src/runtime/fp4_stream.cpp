#include "runtime/fp4_stream.hpp"

#include <string>

#include "kernels/stream/entries.hpp"

namespace plumb::detail::stream {

void multiply(const Queue& queue, const Plan& plan) {
  static Launcher launch_roomy(multiply_entry(kRoomy));
  static Launcher launch_tight(multiply_entry(kTight));
  static Launcher<Params> launch_adds[] = {Launcher(add_splits_entry(false)), Launcher(add_splits_entry(true))};
  const Shape& shape = plan.shape;
  const GateParams gate(plan.gate, plan.operands.output.d.transposed(), shape.tiles * kTileRows);
  const Params params{plan.operands, shape, plan.tuning, queue.release_early(), gate};
  (plan.tuning == kRoomy ? launch_roomy : launch_tight)(queue, shape.blocks(), 1, params);
  if (shape.splits.value() == 1) return;
  auto& launch_add = launch_adds[int{plan.gate.present()}];
  const int blocks = ceil_div(shape.rows * shape.tiles * (kTileRows / 4), launch_add.threads());
  launch_add(queue, queue.at_most_allowed(std::min(blocks, 8 * gpu_facts(queue.device).sms)), 1, params);
}

gpu::Explanation explain(const Plan& plan) {
  const int splits = plan.shape.splits.value();
  std::string kernel = plan.shape.groups == 0 ? "stream-fp4" : "stream-grouped-fp4";
  if (splits > 1) kernel += " split-k " + std::to_string(splits);
  return {kernel, "the rows are so few that reading the weights takes all the time", plan.workspace_bytes};
}

}  // namespace plumb::detail::stream
