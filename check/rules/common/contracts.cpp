#include "rules/common/contracts.hpp"

#include <fmt/core.h>

#include "rules/common/alignment.hpp"

namespace plumb::check {
namespace {

constexpr int kAllocationBits = 8;  // cudaMalloc gives multiples of 256.
constexpr int kLargestElement = 4;  // A wider access may as well be a vector.

}  // namespace

bool is_pointer(NodeId value, const Access& access, const Origin& origin) {
  return !is_length(access.use) && access.space != Space::kShared &&
         std::ranges::find(origin.bases, value) != origin.bases.end();
}

std::string Contracts::state(const Event& event, std::span<const Need> needs, Finding& finding) const {
  const Origin origin = words_.origins().of(event.a);
  std::vector<std::string> clauses;
  for (const Need& need : needs) {
    const Node& node = graph_[need.symbol];
    const bool pointer = is_pointer(need.symbol, *event.access, origin);
    Requirement requirement{words_.subject(need.symbol, pointer), {}, 1U << need.bits, need.remainder};
    if (node.op == Op::kArgument) requirement.field = {node.index, static_cast<uint32_t>(node.value)};
    const std::string wanted = need.remainder
                                   ? fmt::format("{} more than a multiple of {}", need.remainder, requirement.modulus)
                               : pointer ? fmt::format("{}-byte aligned", requirement.modulus)
                                         : fmt::format("a multiple of {}", requirement.modulus);
    clauses.push_back(requirement.subject + (clauses.empty() ? " must be " : " ") + wanted);
    finding.contract.push_back(std::move(requirement));
  }
  return join_words(clauses, "and");
}

std::string Contracts::state_box(const Event& event) const {
  return fmt::format("the first coordinate of a TMA box, {}, times the element's size must be a multiple of 16 bytes",
                     words_.expression(event.a));
}

bool Contracts::is_demand(const Event& event, const Need& need) const {
  const Access& access = *event.access;
  // A map in global memory is rarely an allocation of its own.
  if (need.remainder != 0 || need.bits > kAllocationBits ||
      (is_tensor_map(access.use) && access.use != Use::kTensorAddress))
    return true;
  const bool one_element = access.use <= Use::kAtomic && access.alignment <= kLargestElement;
  // What is added unscaled may itself be the pointer, if it can hold one.
  const Node& value = graph_[need.symbol];
  const bool may_point = access.space != Space::kShared && !is_length(access.use) &&
                         (value.op == Op::kLoad || value.points_to != kNoPointer);
  if (access.alignment == 1 << need.bits && (one_element || (may_point && !is_pitch(event, need.symbol)))) return false;
  return !is_pointer(need.symbol, access, words_.origins().of(event.a));
}

void Contracts::note_demands(const Event& event, std::span<const Need> needs, bool of_unknown_box) {
  if (!check_.kernel.function.kernel) return;
  if (of_unknown_box && !box_) box_ = &event;
  for (const Need& need : needs) {
    if (of_unknown_box || !seen_.emplace(need, event.access->use, event.access->alignment).second ||
        !is_demand(event, need))
      continue;
    auto& kept = strongest_.try_emplace(need.symbol, need, &event).first->second;
    if (need.bits > kept.first.bits) kept = {need, &event};
  }
}

// Whether the address has it times an index.
bool Contracts::is_pitch(const Event& event, NodeId value) const {
  const auto is_value = [&](NodeId id) { return graph_.base_and_offset(id) == std::pair{value, 0}; };
  const auto is_index = [&](NodeId id) {
    return !graph_.is_constant(id) && graph_[graph_.base_and_offset(id).first].op != Op::kArgument;
  };
  return graph_[value].op == Op::kArgument && std::ranges::any_of(graph_.nearest_sources({event.a}), [&](NodeId id) {
           const Node& node = graph_[id];
           return node.op == Op::kMul &&
                  ((is_value(node.a) && is_index(node.b)) || (is_value(node.b) && is_index(node.a)));
         });
}

Finding& Contracts::list(const Event& event) {
  return check_.findings.demands.emplace_back(
      words_.finding(rule_, Severity::kContract, *event.instruction, event.block));
}

void Contracts::list_demands() {
  for (const auto& [value, demand] : strongest_) {
    const auto& [need, event] = demand;
    Finding& finding = list(*event);
    finding.message = state(*event, {&need, 1}, finding) + ", for the " + Describer::access(*event->access);
    if (is_pitch(*event, value)) finding.message.insert(finding.contract[0].subject.size(), ", a pitch,");
  }
  if (box_) list(*box_).message = state_box(*box_);
}

}  // namespace plumb::check
