// Which threads can get to each event, either at all or without having been ordered after the grid wait.
#pragma once

#include <set>

#include "analysis/path_state.hpp"

namespace plumb::check {

class Paths {
 public:
  enum Mode : uint8_t { kAll, kUnordered };

  Paths(const Values& values, Threads& threads, Mode mode);

  // With kUnordered every barrier holds its threads back at first. Lets these through, and follows them.
  void release(uint32_t event, const ThreadSet& threads);

  const ThreadSet& at(uint32_t event) const { return arrived_[event]; }
  const ThreadSet& released(uint32_t event) const { return released_[event]; }
  // Of an mbarrier test: how many phases must be over for it to succeed.
  int phases(uint32_t event) const;
  // Of an mbarrier test: on some path it is not known whether it waits for anything.
  bool parity_unknown(uint32_t event) const { return parity_unknown_[event]; }
  bool gets_through(uint32_t block) const { return through_[block]; }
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
  static bool keep(std::vector<Entry>& entries, PathState state);
  bool pass(uint32_t index, PathState& state);
  void test_mbarrier(uint32_t index, PathState& state);
  void cross(const Edge& edge, const PathState& state);
  void arrive(uint32_t block, PathState state);

  const Values& values_;
  const Kernel& kernel_;
  const Graph& graph_;
  Threads& threads_;
  PathLogic logic_;
  Mode mode_;
  std::vector<std::vector<Entry>> entries_;
  std::unordered_map<uint32_t, std::vector<Entry>> held_;  // at each barrier
  std::set<uint32_t> pending_;
  std::vector<ThreadSet> arrived_, released_;
  std::vector<bool> parity_unknown_, through_, in_loop_;
  std::vector<uint32_t> first_edge_;
  std::vector<uint32_t> last_use_;  // the last block whose conditions depend on each node; 0 for none
  std::vector<uint32_t> earliest_;  // the first block that can still follow each block
  std::vector<uint32_t> tests_;
};

}  // namespace plumb::check
