// Vector clocks. An agent is whatever acts in an order of its own: a thread, an mbarrier, a tensor core, a stream.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/lanes.hpp"

namespace plumb::sim {

/// A moment of the agents `agent + lane`, for each of the lanes. One that is no thread has lane 0.
struct Epoch {
  std::uint32_t agent = 0;
  Lanes lanes = 0;
  std::uint32_t time = 0;
};

/// What is known to have happened. Copies share their storage until one changes.
class Clock {
 public:
  /// How much of an agent's past happens before. Ordinary accesses up to `proxied` have also met a proxy fence.
  struct Entry {
    std::uint32_t seen = 0, proxied = 0;
  };

  [[nodiscard]] Entry operator[](std::uint32_t agent) const {
    return entries_ != nullptr && agent < entries_->size() ? (*entries_)[agent] : Entry{};
  }

  [[nodiscard]] bool is_empty() const { return entries_ == nullptr; }
  [[nodiscard]] bool has_seen(Epoch epoch) const { return reaches(&Entry::seen, epoch); }
  [[nodiscard]] bool has_proxied(Epoch epoch) const { return reaches(&Entry::proxied, epoch); }

  void join(const Clock& other);
  void see(Epoch epoch);

  /// A proxy fence by the threads of `own`.
  void proxy(Epoch own);

 private:
  [[nodiscard]] bool reaches(std::uint32_t Entry::* part, Epoch epoch) const {
    for (const int lane : Each(epoch.lanes)) {
      if ((*this)[epoch.agent + lane].*part < epoch.time) return false;
    }
    return true;
  }

  std::vector<Entry>& edit(std::size_t agents);

  std::shared_ptr<std::vector<Entry>> entries_;
};

/// The clocks of a warp's threads. Lanes that know the same share one, which leaves out what each did itself: so a lane
/// learns of its neighbours only by synchronising with them.
class WarpClock {
 public:
  explicit WarpClock(std::uint32_t agent) : agent_(agent) {}

  [[nodiscard]] Epoch now(Lanes lanes) const { return {agent_, lanes, time_}; }

  struct Group {
    Lanes lanes;
    Clock clock;
  };
  [[nodiscard]] const Group& group_of(int lane) const {
    const Group* group = groups_.data();
    while ((group->lanes & lane_bit(lane)) == 0) ++group;
    return *group;
  }

  void release(Lanes lanes, Clock& into);
  void acquire(Lanes lanes, const Clock& from);
  void see(Lanes lanes, Epoch epoch);

  /// acquire(), from a clock that these lanes have just released into.
  void adopt(Lanes lanes, const Clock& from);

  /// Sets what the lanes do next apart from what they have done, and returns the time of that.
  std::uint32_t tick() { return time_++; }

  void synchronise(Lanes lanes);
  void proxy_fence(Lanes lanes);

  /// What a relaxed operation releases: all that came before the last fence.
  Clock fenced;

 private:
  template <class Change>
  void change(Lanes lanes, Change apply);

  std::uint32_t agent_;
  std::uint32_t time_ = 1;
  std::vector<Group> groups_{{kAllLanes, {}}};
};

}  // namespace plumb::sim
