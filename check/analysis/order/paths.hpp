// Which threads can get to each event, either at all or without having been ordered after the grid wait.
#pragma once

#include <queue>

#include "analysis/order/path_state.hpp"
#include "analysis/order/phases.hpp"

namespace plumb::check {

class Paths {
 public:
  // kAll speaks only of synchronisation, and not of accesses.
  enum Mode : uint8_t { kAll, kUnordered };

  Paths(const Values& values, Threads& threads, Mode mode);

  // With kUnordered every barrier holds its threads back at first. Lets these through, and follows them.
  void release(uint32_t event, const ThreadSet& threads);

  const ThreadSet& at(uint32_t event) const { return arrived_[event]; }
  const ThreadSet& released(uint32_t event) const { return released_[event]; }
  const Phases& phases() const { return phases_; }
  // Of an mbarrier test: it would succeed at once, but for what Phases::needed_by said.
  bool held_as_repeat(uint32_t event) const { return held_as_repeat_[event]; }
  // Of an mbarrier test: on some path it is not known whether it waits for anything.
  bool parity_unknown(uint32_t event) const { return parity_unknown_[event]; }
  bool gets_through(uint32_t block) const { return through_[block]; }
  // The threads that may exit at the end of the block, and at the end of any.
  const ThreadSet& leaving(uint32_t block) const { return leaving_[block]; }
  const ThreadSet& leaving() const { return leaving_anywhere_; }
  bool in_loop(uint32_t block) const { return in_loop_[block]; }
  // The edge by which the block was first reached.
  uint32_t first_edge(uint32_t block) const { return first_edge_[block]; }

 private:
  struct Entry {
    PathState state;
    bool pending = true;
  };

  void find_lifetimes();
  void run();
  void walk(uint32_t block, uint32_t first_event, PathState state);
  bool is_worth_crossing(const Edge& edge) const;
  ThreadSet take_arms(uint32_t block, const PathState& state);
  static bool keep(std::vector<Entry>& entries, PathState&& state);
  bool pass(uint32_t index, PathState& state);
  KnownBits parity_of(const Event& test, const PathState& state) const;
  void test_mbarrier(uint32_t index, PathState& state);
  void cross(const Edge& edge, PathState state);
  void arrive(uint32_t block, PathState&& state);

  const Values& values_;
  const Kernel& kernel_;
  const Graph& graph_;
  Threads& threads_;
  PathLogic logic_;
  Phases phases_;
  Mode mode_;
  std::vector<std::vector<Entry>> entries_;
  std::vector<std::vector<Entry>> held_;  // at each barrier
  std::priority_queue<uint32_t, std::vector<uint32_t>, std::greater<>> pending_;
  std::vector<std::pair<NodeId, KnownBits>> incoming_;
  uint32_t last_event_ = 0;  // the last block that holds anything of interest
  std::vector<ThreadSet> arrived_, released_, leaving_;
  ThreadSet leaving_anywhere_;
  std::vector<bool> parity_unknown_, held_as_repeat_, through_, in_loop_;
  std::vector<uint32_t> first_edge_;
  std::vector<uint32_t> last_use_;  // the last block whose conditions depend on each node; 0 for none
  std::vector<uint32_t> earliest_;  // the first block that can still follow each block
};

}  // namespace plumb::check
