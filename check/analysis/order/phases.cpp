#include "analysis/order/phases.hpp"

#include <utility>

namespace plumb::check {
namespace {

constexpr int kTestsSearched = 256, kTestsEvaluated = 32, kEvaluationBudget = 96;

}  // namespace

Phases::Phases(const Values& values, Threads& threads)
    : values_(values), kernel_(values.kernel), threads_(threads), crossed_(kernel_.flow.edges.size()) {
  for (uint32_t i = 0; i < kernel_.events.size(); ++i) {
    if (!kernel_.events[i].is(Sync::kMbarrierTest)) continue;
    tests_.push_back(i);
    tests_at_[kernel_.events[i].a].push_back(i);
  }
}

void Phases::note_crossing(const Edge& edge, const ThreadSet& threads) {
  crossed_[&edge - kernel_.flow.edges.data()] |= threads;
}

std::vector<const Event*> Phases::before(uint32_t test, std::span<const uint32_t> tests, int searched) const {
  std::vector<const Event*> found;
  const auto position = std::ranges::lower_bound(tests, test);
  for (auto earlier = position; earlier != tests.begin() && position - earlier < searched;) {
    const Event& other = kernel_.events[*--earlier];
    if (!other.guard && kernel_.flow.dominates(other.block, kernel_.events[test].block)) found.push_back(&other);
  }
  return found;
}

int Phases::needed(uint32_t test) const {
  int count = 1;
  NodeId parity = kernel_.events[test].b;
  for (const Event* other : before(test, tests_at_.at(kernel_.events[test].a), kTestsSearched))
    count += std::exchange(parity, other->b) != other->b;
  return count - (values_.bits(parity) == KnownBits::constant(1));  // A new barrier has "finished" phase 1.
}

Phases::Addresses Phases::addresses(uint32_t event, ThreadSet threads) const {
  Addresses found;
  while (threads.any()) {
    Probe probe{threads.first(), threads};
    const std::optional<uint64_t> address = own_value(kernel_.events[event].a, probe);
    if (!address) return {};
    found[*address & kSharedAddressMask] |= probe.alike;
    threads -= probe.alike;
  }
  return found;
}

Phases::Groups Phases::needed_by(uint32_t test, ThreadSet threads) const {
  if (threads.none()) return {};
  std::vector<const Event*> earlier = before(test, tests_, kTestsEvaluated);
  std::erase_if(earlier, [&, own = kernel_.graph.base_and_offset(kernel_.events[test].a)](const Event* other) {
    const auto [base, offset] = kernel_.graph.base_and_offset(other->a);
    return base == own.first && offset != own.second;
  });
  Groups groups;
  while (threads.any()) {
    Probe probe{threads.first(), threads};
    const auto value = [&](NodeId id) { return own_value(id, probe); };
    const std::optional<uint64_t> address = value(kernel_.events[test].a), wanted = value(kernel_.events[test].b);
    if (!address || !wanted) return {};
    int count = 1;
    uint64_t parity = *wanted;
    for (const Event* other : earlier) {
      const std::optional<uint64_t> seen = value(other->a) == address ? value(other->b) : std::nullopt;
      if (seen) count += std::exchange(parity, *seen) != *seen;
    }
    count -= parity == 1;
    if (count > 0) groups[{*address & kSharedAddressMask, count}] |= probe.alike;
    threads -= probe.alike;
  }
  return groups;
}

std::optional<uint64_t> Phases::own_value(NodeId id, Probe& probe) const {
  int budget = kEvaluationBudget;
  return own_value(id, probe, budget);
}

std::optional<uint64_t> Phases::own_value(NodeId id, Probe& probe, int& budget) const {
  const Graph& graph = kernel_.graph;
  const Node& node = graph[id];
  KnownBits bits = values_.bits(id);
  if (!bits.is_constant() && threads_.decides(id)) {
    bits = threads_.value(id, probe.thread);
    probe.alike &= threads_.alike(id, probe.thread);
  }
  if (bits.is_constant()) return bits.one;
  if (budget-- <= 0) return std::nullopt;
  // The base is the same for every barrier of the kernel.
  if (kernel_.variable(id) || (node.op == Op::kSymbol && node.index == kClusterRank)) return values_.nominal(id);
  if (node.op == Op::kPhi) return own_input(id, probe, budget);
  if (!is_arithmetic(node.op)) return std::nullopt;
  const std::optional<uint64_t> a = own_value(node.a, probe, budget);
  if (!a) return std::nullopt;
  if (node.op == Op::kSelect) return own_value(*a ? node.b : node.c, probe, budget);
  const std::optional<uint64_t> b = own_value(node.b, probe, budget);
  return b ? fold(node.op, node.width, graph[node.a].width, *a, *b, 0) : std::nullopt;
}

std::optional<uint64_t> Phases::own_input(NodeId phi, Probe& probe, int& budget) const {
  std::optional<uint64_t> common;
  const auto inputs = kernel_.graph.inputs(phi);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || inputs[i] == phi) continue;
    const uint32_t number = kernel_.flow.in(kernel_.graph[phi].block)[i];
    const bool crossed = crossed_[number].has(probe.thread);
    probe.alike = crossed ? probe.alike & crossed_[number] : probe.alike - crossed_[number];
    if (!crossed) continue;
    if (kernel_.flow.edges[number].retreats()) return std::nullopt;
    const std::optional<uint64_t> input = own_value(inputs[i], probe, budget);
    if (!input || (common && common != input)) return std::nullopt;
    common = input;
  }
  return common;
}

}  // namespace plumb::check
