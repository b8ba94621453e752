#include "analysis/values/dependence.hpp"

#include <utility>

namespace plumb::check {
namespace {

constexpr int kMaxSweeps = 8;

}  // namespace

Dependence::Dependence(const Values& values)
    : values_(values),
      kernel_(values.kernel),
      sources_(kernel_.graph.size()),
      of_branches_(kernel_.flow.blocks.size()) {
  const Flow& flow = kernel_.flow;
  for (int sweep = 0, changed = 1; changed; ++sweep) {
    changed = 0;
    for (uint32_t block = 1; block < flow.blocks.size(); ++block) {
      const bool loop = flow.blocks[block].loop_header;
      uint8_t& decided = of_branches_[block];
      decided = of_choice(kernel_.values[loop ? block : flow.blocks[block].dominator].condition);
      for (const uint32_t edge : flow.in(block)) {
        if (flow.edges[edge].retreats() == loop) decided |= of_choice(kernel_.values[flow.edges[edge].from].condition);
      }
      if (loop && sweep >= kMaxSweeps) decided = kThread | kLoadedApart | kUnstated | kChosenByUnstated;
    }
    for (NodeId id = 1; id < sources_.size(); ++id) {
      const uint8_t sources = derive(id);
      changed |= std::exchange(sources_[id], sources) != sources;
    }
  }
}

uint8_t Dependence::of_choice(NodeId condition) const {
  const uint8_t sources = sources_[condition];
  return (sources & ~kUnstated) | (sources & kUnstated ? kChosenByUnstated : 0);
}

uint8_t Dependence::derive(NodeId id) const {
  const Node& node = kernel_.graph[id];
  switch (node.op) {
    case Op::kSymbol:
      if (node.index >= kGridSizeX && node.index <= kGridSizeZ) return kernel_.launch.grid[0] ? 0 : kUnstated;
      if (node.index >= kBlockX && node.index <= kBlockZ) return kBlock;
      return node.per_thread ? kThread : 0;
    case Op::kArgument:
      return stated_bits(kernel_, node, values_.facts).is_constant() ? 0 : kUnstated;
    case Op::kLoad:
      return has(node.a, kThread) ? kThread | kLoadedApart | kUnstated : kUnstated;
    case Op::kSelect:
      return of_choice(node.a) | sources_[node.b] | sources_[node.c];
    default: {
      uint8_t sources = node.op == Op::kPhi ? of_branches_[node.block] : 0;
      kernel_.graph.for_operands(id, [&](NodeId operand) { sources |= sources_[operand]; });
      return sources;
    }
  }
}

}  // namespace plumb::check
