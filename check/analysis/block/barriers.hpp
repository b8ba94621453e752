// The named barriers of one block in a run: when they complete, what that orders, and who came to the wrong one.
#pragma once

#include "analysis/block/shared_memory.hpp"

namespace plumb::check {

class Barriers {
 public:
  // Some lanes of one warp at one instruction.
  struct Arrival {
    uint32_t warp, lanes, event;
    uint32_t count;  // of threads that it asks for; 0 for the whole block
  };

  Barriers(const Program& program, std::span<Clock> clocks, const Trial& trial);

  void wait(uint32_t id, const Arrival& arrival) { barriers_[id].waiting.push_back(arrival); }
  void arrive(uint32_t id, uint32_t warp, uint32_t time);
  void exit(uint32_t warp, uint32_t lanes) { alive_[warp] &= ~lanes; }
  uint32_t alive(uint32_t warp) const { return alive_[warp]; }

  // For when no warp can go on. Returns who may.
  std::vector<Arrival> release(uint32_t time);

  // `whole_warps` says that the lanes of a warp here are those of a warp in every launch.
  std::vector<Hazard> hazards(bool whole_warps) const;

 private:
  struct Barrier {
    std::vector<Arrival> waiting;
    Clock arrived;  // what those that did not wait knew
    uint32_t arrived_warps = 0;
  };

  // Two threads met a barrier of the whole block at different instructions.
  struct Mismatch {
    Hazard hazard;
    bool caught_up = false;  // the first thread came to the other's instruction later
  };

  bool complete(Barrier& barrier, uint32_t time);
  void compare_instructions(std::span<const Arrival> waiting);

  const Program& program_;
  std::span<Clock> clocks_;
  std::vector<uint32_t> alive_;   // each warp's lanes
  std::vector<uint32_t> passed_;  // for each thread, how many barriers of the whole block
  std::array<Barrier, 16> barriers_;
  std::map<std::pair<uint32_t, uint32_t>, Mismatch> mismatches_;
};

}  // namespace plumb::check
