// A product that also gives its activation's input. The result's own steps stay as they are, and so do its bits.
#include <algorithm>

#include "plan/plan.hpp"

namespace plumb::detail {
namespace {

bool is_in_chunks(const Operand& x) { return size_of(x.type) == 2 && aligned_rows<Half>(x); }

Output before_activation(Output output, const Operand& pre_activation) {
  output.d = pre_activation;
  output.activation = Activation::none;
  return output;
}

/// Whether the plan is one product whose every tile is finished in registers, or else by a Reduce.
bool can_keep(const Plan& plan, const KeptProduct& call) {
  const Output& output = call.problem.output;
  if (call.problem.quantized() || call.problem.n % 8 != 0 || output.c.present() || output.plain()) return false;
  if (has_column_major_output(call.problem) || !is_in_chunks(output.d) || !is_in_chunks(call.pre_activation))
    return false;
  int products = 0, keeping = 0;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const auto* gemm = std::get_if<Gemm>(&plan.steps[index]);
    products += int{gemm != nullptr};
    keeping += int{gemm != nullptr && gemm->choice.row().loop == Loop::wgmma};
  }
  return products == 1 && keeping == 1;
}

}  // namespace

Plan plan(const KeptProduct& call, const Target& target, Workspace workspace) {
  const Plan own = plan(call.problem, target, workspace);
  const bool keeps = can_keep(own, call);
  Problem bare = call.problem;
  bare.output = before_activation(bare.output, call.pre_activation);
  Plan result = keeps ? Plan{} : plan(bare, target, workspace);  // First, since D may be C.
  result.workspace_bytes = std::max(result.workspace_bytes, own.workspace_bytes);
  own.steps.for_each([&]<class Kind>(Kind step) {
    if constexpr (std::is_same_v<Kind, Gemm>) step.pre_activation = keeps ? call.pre_activation : Operand{};
    result.steps.add(step);
    if constexpr (std::is_same_v<Kind, Reduce>) {
      step.outputs.result = bare.output;
      if (keeps) result.steps.add(step);
    }
  });
  return result;
}

}  // namespace plumb::detail
