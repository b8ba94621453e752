#include "analysis/order/wait_switch.hpp"

#include <set>

#include "analysis/values/conditions.hpp"

namespace plumb::check {
namespace {

constexpr size_t kConditionsSearched = 64;
constexpr int kMaxSteps = 256;

// Follows a value's bits back through the packing and unpacking of fields. Fails unless one argument gives them all.
std::optional<WaitSwitch> source_of(const Graph& graph, NodeId tested) {
  NodeId argument = Graph::kAbsent;
  uint64_t used = 0;
  std::vector<std::pair<NodeId, uint64_t>> pending{{tested, UINT64_MAX}};
  for (int steps = 0; !pending.empty(); ++steps) {
    const NodeId id = pending.back().first;
    const Node &node = graph[id], &a = graph[node.a], &b = graph[node.b];
    const uint64_t mask = pending.back().second & node.bits.maximum();
    pending.pop_back();
    if (mask == 0) continue;
    if (steps > kMaxSteps) return std::nullopt;
    const bool by_constant = graph.is_constant(node.b), shifts = by_constant && b.value < node.width;
    const auto sign_if = [&](bool wanted) { return uint64_t{wanted} << (a.width - 1); };
    if (node.op == Op::kArgument && (!argument || argument == id)) {
      argument = id;
      used |= mask;
    } else if (node.op == Op::kResize || (node.op == Op::kAnd && by_constant)) {
      pending.emplace_back(node.a, mask);
    } else if (node.op == Op::kSignExtend) {
      pending.emplace_back(node.a, mask | sign_if(mask > low_mask(a.width)));
    } else if (node.op == Op::kPack) {
      const bool low = mask & low_mask(a.width);
      pending.emplace_back(low ? node.a : node.b, low ? mask : mask >> a.width);
    } else if (node.op == Op::kShiftLeft && shifts) {
      pending.emplace_back(node.a, mask >> b.value);
    } else if (is_shift(node.op) && shifts) {
      pending.emplace_back(node.a, mask << b.value | sign_if(mask > low_mask(node.width) >> b.value));
    } else if (node.op == Op::kOr || (node.op == Op::kAdd && (a.bits.maximum() & b.bits.maximum()) == 0)) {
      pending.insert(pending.end(), {{node.a, mask}, {node.b, mask}});
    } else {
      return std::nullopt;
    }
  }
  const auto first_bit = static_cast<uint32_t>(std::countr_zero(used));
  if (!argument || first_bit % 8 != 0) return std::nullopt;
  return WaitSwitch{argument, first_bit / 8, used >> first_bit <= 0xff};
}

}  // namespace

std::optional<WaitSwitch> find_wait_switch(const Values& values) {
  const Graph& graph = values.kernel.graph;
  std::optional<Conditions> conditions;
  std::optional<std::set<WaitSwitch>> common;
  for (const Event& event : values.kernel.events) {
    if (!event.is(Sync::kGridWait) || !values.reachable(event)) continue;
    if (event.block <= 1 && !event.guard) return std::nullopt;
    if (!conditions) conditions.emplace(values);
    std::set<WaitSwitch> flags;
    for (const Condition& condition : conditions->nearest(conditions->at(event), kConditionsSearched)) {
      const bool nonzero =
          condition.holds ? condition.value == 1 && graph[condition.node].bits.maximum() == 1 : condition.value == 0;
      const std::optional<WaitSwitch> flag = nonzero ? source_of(graph, condition.node) : std::nullopt;
      if (flag && (!common || common->contains(*flag))) flags.insert(*flag);
    }
    common = flags;
  }
  return common && common->size() == 1 ? std::optional(*common->begin()) : std::nullopt;
}

}  // namespace plumb::check
