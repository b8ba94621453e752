// Which mbarrier an unordered thread names, and how many of its phases must be over for a test to succeed.
#pragma once

#include <map>

#include "analysis/order/threads.hpp"

namespace plumb::check {

inline constexpr uint32_t kSharedAddressMask = 0xffffff;  // Above it lies the block's rank in its cluster.

class Phases {
 public:
  Phases(const Values& values, Threads& threads);

  // By the earlier tests whose address is the same expression.
  int needed(uint32_t test) const;

  // These two take each thread's own values, by the edges that it has crossed, so a loop that it has not repeated is
  // on its first trip. They are empty if some thread's value is unknown.
  using Addresses = std::map<uint32_t, ThreadSet>;
  Addresses addresses(uint32_t event, ThreadSet threads) const;
  // By the address that they test and the phases that they need, leaving out the threads that need none.
  using Groups = std::map<std::pair<uint32_t, int>, ThreadSet>;
  Groups needed_by(uint32_t test, ThreadSet threads) const;
  void note_crossing(const Edge& edge, const ThreadSet& threads);
  const ThreadSet& crossing(const Edge& edge) const { return crossed_[&edge - kernel_.flow.edges.data()]; }

 private:
  // One thread, and those for which all that has been evaluated so far goes the same way.
  struct Probe {
    size_t thread;
    ThreadSet alike;
  };

  // Those of the tests that are unguarded and on every way to this one, nearest first.
  std::vector<const Event*> before(uint32_t test, std::span<const uint32_t> tests, int searched) const;
  std::optional<uint64_t> own_value(NodeId id, Probe& probe) const;
  std::optional<uint64_t> own_value(NodeId id, Probe& probe, int& budget) const;
  std::optional<uint64_t> own_input(NodeId phi, Probe& probe, int& budget) const;

  const Values& values_;
  const Kernel& kernel_;
  Threads& threads_;
  std::vector<uint32_t> tests_;
  std::unordered_map<NodeId, std::vector<uint32_t>> tests_at_;  // by address
  std::vector<ThreadSet> crossed_;                              // each edge
};

}  // namespace plumb::check
