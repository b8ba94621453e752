// The values that depend on nothing but the thread's index.
#pragma once

#include <map>

#include "analysis/order/thread_set.hpp"
#include "analysis/values/values.hpp"

namespace plumb::check {

class Threads {
 public:
  explicit Threads(const Values& values);

  const ThreadSet& all() const { return all_; }
  bool decides(NodeId id) const { return graph_[id].per_thread && !graph_[id].per_launch; }
  // The threads for which the node may have the value.
  const ThreadSet& where(NodeId id, uint64_t value);
  KnownBits value(NodeId id, size_t thread);
  // The threads of which just the same is known as of this one.
  const ThreadSet& alike(NodeId id, size_t thread);

 private:
  const std::vector<KnownBits>& table(NodeId id, int depth);
  template <class Predicate>
  ThreadSet members_with(const std::vector<KnownBits>& table, Predicate predicate) const;
  KnownBits builtin(const Node& node, size_t thread) const;

  const Values& values_;
  const Graph& graph_;
  size_t count_ = kRowThreads;  // whole warps, which hold all of all_
  ThreadSet all_;
  std::unordered_map<NodeId, std::vector<KnownBits>> tables_;  // one entry, or one for each thread
  std::unordered_map<uint64_t, ThreadSet> sets_;
  std::map<std::pair<NodeId, KnownBits>, ThreadSet> alike_;
};

}  // namespace plumb::check
