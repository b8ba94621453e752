#include "analysis/phases.hpp"

#include <utility>

namespace plumb::check {
namespace {

constexpr int kTestsSearched = 256, kTestsEvaluated = 32, kEvaluationBudget = 96;

}  // namespace

Phases::Phases(const Values& values, Threads& threads)
    : values_(values), kernel_(values.kernel), threads_(threads), repeated_(kernel_.flow.edges.size()) {
  for (uint32_t i = 0; i < kernel_.events.size(); ++i) {
    if (kernel_.events[i].is(Sync::kMbarrierTest)) tests_.push_back(i);
  }
}

std::vector<const Event*> Phases::before(uint32_t test, int searched, NodeId address) const {
  std::vector<const Event*> found;
  const auto position = std::ranges::lower_bound(tests_, test);
  for (auto earlier = position; earlier != tests_.begin() && position - earlier < searched;) {
    const Event& other = kernel_.events[*--earlier];
    if ((!address || other.a == address) && !other.guard &&
        kernel_.flow.dominates(other.block, kernel_.events[test].block))
      found.push_back(&other);
  }
  return found;
}

int Phases::needed(uint32_t test) const {
  int count = 1;
  NodeId parity = kernel_.events[test].b;
  for (const Event* other : before(test, kTestsSearched, kernel_.events[test].a))
    count += std::exchange(parity, other->b) != other->b;
  return count - (values_.bits(parity) == KnownBits::constant(1));  // A new barrier has "finished" phase 1.
}

Phases::Groups Phases::needed_by(uint32_t test, const ThreadSet& threads) const {
  const std::vector<const Event*> earlier = before(test, kTestsEvaluated);
  Groups groups;
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    if (!threads[thread]) continue;
    const auto value = [&](NodeId id) {
      int budget = kEvaluationBudget;
      return first_value(id, thread, budget);
    };
    const std::optional<uint64_t> address = value(kernel_.events[test].a), wanted = value(kernel_.events[test].b);
    if (!address || !wanted) return {};
    int count = 1;
    uint64_t parity = *wanted;
    for (const Event* other : earlier) {
      const std::optional<uint64_t> seen = value(other->a) == address ? value(other->b) : std::nullopt;
      if (seen) count += std::exchange(parity, *seen) != *seen;
    }
    count -= parity == 1;
    if (count > 0) groups[{*address & kSharedAddressMask, count}][thread] = true;
  }
  return groups;
}

std::optional<uint64_t> Phases::first_value(NodeId id, size_t thread, int& budget) const {
  const Graph& graph = kernel_.graph;
  const Node& node = graph[id];
  const KnownBits bits = threads_.decides(id) ? threads_.value(id, thread) : values_.bits(id);
  if (bits.is_constant()) return bits.one;
  if (budget-- <= 0) return std::nullopt;
  // The base is the same for every barrier of the kernel.
  if (kernel_.variable(id) || (node.op == Op::kSymbol && node.index == kClusterRank)) return values_.nominal(id);
  if (node.op == Op::kPhi) {
    std::optional<uint64_t> common;
    const auto inputs = graph.inputs(id);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const uint32_t number = kernel_.flow.in(node.block)[i];
      const Edge& edge = kernel_.flow.edges[number];
      if (repeated_[number] && inputs[i] != id)
        return std::nullopt;  // A spin may share its start with the loop around it.
      if (!inputs[i] || edge.retreats() || !values_.possible(edge)) continue;
      const std::optional<uint64_t> input = first_value(inputs[i], thread, budget);
      if (!input || (common && common != input)) return std::nullopt;
      common = input;
    }
    return common;
  }
  if (!is_arithmetic(node.op)) return std::nullopt;
  const std::optional<uint64_t> a = first_value(node.a, thread, budget);
  if (!a) return std::nullopt;
  if (node.op == Op::kSelect) return first_value(*a ? node.b : node.c, thread, budget);
  const std::optional<uint64_t> b = first_value(node.b, thread, budget);
  return b ? fold(node.op, node.width, graph[node.a].width, *a, *b, 0) : std::nullopt;
}

}  // namespace plumb::check
