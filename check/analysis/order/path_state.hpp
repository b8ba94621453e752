// What is known on one family of paths: which threads take them, and the values of conditions and flags.
#pragma once

#include "analysis/order/threads.hpp"

namespace plumb::check {

struct PathState {
  std::vector<std::pair<NodeId, KnownBits>> known;  // sorted
  ThreadSet threads;
  std::vector<std::pair<NodeId, NodeId>> chosen;  // phis, sorted, each with the input that it has on these paths

  NodeId input_of(NodeId phi) const;  // kAbsent if it is not chosen
  void bind(NodeId id, KnownBits bits);
  void bind(NodeId id, uint64_t value) { bind(id, KnownBits::constant(value)); }
};

// The values that a fact says something of. It is worth keeping while conditions depend on either.
std::array<NodeId, 2> subjects_of(const Graph& graph, NodeId fact);

class PathLogic {
 public:
  PathLogic(const Values& values, Threads& threads) : values_(values), graph_(values.kernel.graph), threads_(threads) {}

  KnownBits evaluate(const PathState& state, NodeId id) const;
  // The state's threads for which the predicate may have that value.
  ThreadSet threads_where(const PathState& state, NodeId predicate, bool value, int depth = 0) const;
  // False if no thread is left.
  bool assume(PathState& state, NodeId predicate, bool value) const;

 private:
  KnownBits evaluate(const PathState& state, NodeId id, int& budget) const;
  KnownBits compare(const PathState& state, const Node& node, KnownBits a, KnownBits b) const;
  bool has_remainder(const PathState& state, NodeId masked) const;
  std::optional<uint64_t> difference(const PathState& state, NodeId a, NodeId b) const;
  KnownBits compare_by_name(const PathState& state, const Node& node) const;
  void record(PathState& state, NodeId predicate, bool value, int depth) const;

  const Values& values_;
  const Graph& graph_;
  Threads& threads_;
};

}  // namespace plumb::check
