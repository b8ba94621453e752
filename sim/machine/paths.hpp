#pragma once

#include <cstdint>
#include <vector>

#include "base/lanes.hpp"

namespace plumb::sim {

/// Lasts until a counter moves on.
class Sleep {
 public:
  Sleep() = default;
  explicit Sleep(const std::uint32_t& counter) : counter_(&counter), seen_(counter) {}

  [[nodiscard]] bool is_over() const { return counter_ == nullptr || *counter_ != seen_; }

 private:
  const std::uint32_t* counter_ = nullptr;
  std::uint32_t seen_ = 0;
};

/// Where a warp's lanes are in the kernel. The lanes that are furthest behind run, and join those that they catch up.
class Paths {
 public:
  struct Path {
    std::uint32_t pc;
    Lanes lanes;
    Sleep sleep;
  };

  explicit Paths(Lanes lanes) : alive(lanes), waiting_{{0, lanes, {}}} {}

  [[nodiscard]] bool can_run() const;
  [[nodiscard]] const std::vector<Path>& waiting() const { return waiting_; }

  /// Chooses the lanes to run. False if all sleep or have exited.
  bool select();

  /// Some of the running lanes go on at `pc`, after their sleep.
  void divert(Lanes lanes, std::uint32_t pc, Sleep sleep = {});

  void jump(Lanes lanes, std::uint32_t pc) {
    if (lanes != running || !waiting_.empty()) return divert(lanes, pc);
    next = pc;
  }

  /// The running lanes stay at `pc` until others come there, or exit.
  void park(std::uint32_t pc) { divert(running, pc, Sleep(alive)); }

  void exit(Lanes lanes) {
    alive &= ~lanes;
    running &= ~lanes;
  }

  Lanes alive;
  Lanes running = 0;
  std::uint32_t next = 0;    ///< The running lanes' next statement.
  std::uint32_t rejoin = 0;  ///< They run only below this. Then select() must be called.

 private:
  std::vector<Path> waiting_;
};

}  // namespace plumb::sim
