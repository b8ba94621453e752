// Sets of a block's threads, and the values that depend on nothing but the thread's index.
#pragma once

#include <bitset>
#include <map>

#include "analysis/values.hpp"

namespace plumb::check {

// Member x is the thread (x, 0, 0), and member kRowThreads + x stands for all others with that x. The rest are
// samples of those with a y, a z or a block size, so that a thread which is picked by these can be told apart.
inline constexpr size_t kRowThreads = 1024, kSampleThreads = 512, kWarpSize = 32;
using ThreadSet = std::bitset<2 * kRowThreads + kSampleThreads>;

inline size_t count_in_first_row(const ThreadSet& set) { return (set << (set.size() - kRowThreads)).count(); }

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
  KnownBits builtin(const Node& node, size_t thread) const;

  const Values& values_;
  const Graph& graph_;
  size_t count_ = kRowThreads;
  ThreadSet all_;
  std::vector<uint16_t> members_;                              // of all_
  std::unordered_map<NodeId, std::vector<KnownBits>> tables_;  // one entry, or one for each thread
  std::unordered_map<uint64_t, ThreadSet> sets_;
  std::map<std::pair<NodeId, KnownBits>, ThreadSet> alike_;
};

}  // namespace plumb::check
