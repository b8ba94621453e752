// How many phases of an mbarrier must be over for a test of it to succeed.
#pragma once

#include <map>

#include "analysis/threads.hpp"

namespace plumb::check {

inline constexpr uint32_t kSharedAddressMask = 0xffffff;  // Above it lies the block's rank in its cluster.

class Phases {
 public:
  Phases(const Values& values, Threads& threads);

  // By the earlier tests whose address is the same expression.
  int needed(uint32_t test) const;

  // Sorts the threads by the address that they test and the phases that they need, leaving out those that need none.
  // It takes each thread's own values, on the first trip of every loop that has not been repeated. Empty if unknown.
  using Groups = std::map<std::pair<uint32_t, int>, ThreadSet>;
  Groups needed_by(uint32_t test, const ThreadSet& threads) const;
  void note_repeat(const Edge& edge) { repeated_[&edge - kernel_.flow.edges.data()] = true; }

 private:
  // The unguarded tests that are on every way to this one, nearest first, and of this address if there is one.
  std::vector<const Event*> before(uint32_t test, int searched, NodeId address = Graph::kAbsent) const;
  std::optional<uint64_t> first_value(NodeId id, size_t thread, int& budget) const;

  const Values& values_;
  const Kernel& kernel_;
  Threads& threads_;
  std::vector<uint32_t> tests_;
  std::vector<bool> repeated_;
};

}  // namespace plumb::check
