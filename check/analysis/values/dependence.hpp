// What each value of a kernel is computed from, through loops and loads too.
#pragma once

#include "analysis/values/values.hpp"

namespace plumb::check {

class Dependence {
 public:
  enum Source : uint8_t {
    kThread = 1,            // the thread's index
    kLoadedApart = 2,       // memory, at an address that depends on the thread
    kUnstated = 4,          // memory, the grid's size, or an argument that no fact fixes
    kChosenByUnstated = 8,  // it is none of those, but a choice or a count of trips hangs on one
    kBlock = 16,            // the block's index
  };

  explicit Dependence(const Values& values);

  bool has(NodeId id, unsigned sources) const { return sources_[id] & sources; }

 private:
  uint8_t derive(NodeId id) const;
  uint8_t of_choice(NodeId condition) const;

  const Values& values_;
  const Kernel& kernel_;
  std::vector<uint8_t> sources_;
  std::vector<uint8_t> of_branches_;  // for each block, what decides the edge that it is entered by
};

}  // namespace plumb::check
