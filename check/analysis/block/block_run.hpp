// Runs the first block of one launch: its branches, its barriers and its addresses in shared memory, but not its data.
#pragma once

#include "analysis/block/barriers.hpp"

namespace plumb::check {

// Each warp runs until it waits at a barrier. Lanes that part at a branch join again as soon as they can. Lanes whose
// branch hangs on data skip to where its ways meet, or drop out of the run if a barrier lies between.
class BlockRun {
 public:
  BlockRun(Program& program, const Trial& trial, size_t budget);

  const SharedMemory& memory() const { return memory_; }
  const Barriers& barriers() const { return barriers_; }
  // Whether a thread trapped or failed an assert, which shows that the launch is not one that the kernel takes.
  bool refused() const { return refused_; }

 private:
  // Lanes at one place.
  struct Group {
    uint32_t block, lanes;
    uint32_t next = 0;  // 0 on entry; then 1 + the position among the block's events
  };

  struct Warp {
    WarpValues values;
    std::map<uint64_t, Group> ready;            // in the order in which they run
    std::unordered_map<uint32_t, int> repeats;  // since the last barrier, of the accesses that run on
  };

  void schedule(Group group, bool goes_round = false);
  void run(Group group);
  uint32_t synchronise(uint32_t index, uint32_t sure, uint32_t maybe);
  void access(uint32_t index, uint32_t lanes);
  void leave(uint32_t block, uint32_t lanes);
  void take(const Edge& edge, uint32_t lanes);
  void skip(uint32_t block, uint32_t lanes);
  WarpValues& values() { return warps_[warp_].values; }

  Program& program_;
  const Kernel& kernel_;
  std::vector<Clock> clocks_;
  std::deque<Warp> warps_;
  SharedMemory memory_;
  Barriers barriers_;
  uint32_t warp_ = 0, time_ = 0;
  size_t steps_ = 0;
  bool refused_ = false;
};

}  // namespace plumb::check
