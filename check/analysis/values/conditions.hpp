// What the branches and guards on the way to a place say about values there.
#pragma once

#include "analysis/values/values.hpp"

namespace plumb::check {

// node - minus is `value` modulo 2^bits; or, if not `holds`, it is not.
struct Condition {
  NodeId node = Graph::kAbsent;
  NodeId minus = Graph::kAbsent;
  uint64_t value = 0;
  int bits = 0;
  bool holds = true;
  uint32_t earlier = kNone;
};

// Conditions form chains, nearest first. A chain is the number of its first condition, or kNone.
class Conditions {
 public:
  explicit Conditions(const Values& values);

  uint32_t on_edge(uint32_t edge) const { return edge_chains_[edge]; }
  uint32_t at(const Event& event) {
    return event.guard ? assume(block_chains_[event.block], event.guard, 1) : block_chains_[event.block];
  }
  uint32_t assume(uint32_t chain, NodeId node, uint64_t value, bool holds = true, int depth = 0);
  std::vector<Condition> nearest(uint32_t chain, size_t count) const;
  // Whether some condition bears on the value's low bits.
  bool tested(NodeId id) const { return tested_[id]; }

 private:
  uint32_t push(uint32_t chain, Condition condition);
  uint32_t congruence(uint32_t chain, NodeId node, int bits, uint64_t value, int depth);
  uint32_t through_phi(uint32_t chain, NodeId phi, uint64_t value, bool holds, int depth);

  const Values& values_;
  const Graph& graph_;
  std::vector<Condition> conditions_;
  std::vector<uint32_t> block_chains_, edge_chains_;
  std::vector<bool> tested_;
};

}  // namespace plumb::check
