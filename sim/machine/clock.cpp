#include "machine/clock.hpp"

#include <algorithm>

namespace plumb::sim {

std::vector<Clock::Entry>& Clock::edit(std::size_t agents) {
  if (entries_ == nullptr) {
    entries_ = std::make_shared<std::vector<Entry>>();
  } else if (entries_.use_count() > 1) {
    entries_ = std::make_shared<std::vector<Entry>>(*entries_);
  }
  if (entries_->size() < agents) entries_->resize(agents);
  return *entries_;
}

void Clock::join(const Clock& other) {
  if (entries_ == nullptr) entries_ = other.entries_;
  if (other.entries_ == nullptr || other.entries_ == entries_) return;
  const std::size_t agents = other.entries_->size();
  const Entry* theirs = other.entries_->data();
  Entry* mine = edit(agents).data();
  for (std::size_t agent = 0; agent < agents; ++agent) {
    mine[agent].seen = std::max(mine[agent].seen, theirs[agent].seen);
    mine[agent].proxied = std::max(mine[agent].proxied, theirs[agent].proxied);
  }
}

void Clock::see(Epoch epoch) {
  Entry* entries = edit(epoch.agent + std::bit_width(epoch.lanes)).data() + epoch.agent;
  for (const int lane : Each(epoch.lanes)) entries[lane].seen = std::max(entries[lane].seen, epoch.time);
}

void Clock::proxy(Epoch own) {
  std::vector<Entry>& entries = edit(own.agent + kLanes);
  for (Entry& entry : entries) entry.proxied = std::max(entry.proxied, entry.seen);
  for (const int lane : Each(own.lanes)) entries[own.agent + lane].proxied = own.time;
}

template <class Change>
void WarpClock::change(Lanes lanes, Change apply) {
  for (std::size_t i = 0, count = groups_.size(); i < count; ++i) {
    const Lanes others = groups_[i].lanes & ~lanes;
    if (others == groups_[i].lanes) continue;
    if (others != 0) groups_.push_back({others, groups_[i].clock});
    groups_[i].lanes &= lanes;
    apply(groups_[i]);
  }
}

void WarpClock::release(Lanes lanes, Clock& into) {
  for (const Group& group : groups_) {
    if ((group.lanes & lanes) != 0) into.join(group.clock);
  }
  into.see(now(lanes));
  ++time_;
}

void WarpClock::acquire(Lanes lanes, const Clock& from) {
  change(lanes, [&](Group& group) { group.clock.join(from); });
}

void WarpClock::see(Lanes lanes, Epoch epoch) {
  change(lanes, [&](Group& group) {
    if (!group.clock.has_seen(epoch)) group.clock.see(epoch);
  });
}

void WarpClock::adopt(Lanes lanes, const Clock& from) {
  for (Group& group : groups_) group.lanes &= ~lanes;
  std::erase_if(groups_, [](const Group& group) { return group.lanes == 0; });
  groups_.push_back({lanes, from});
}

void WarpClock::synchronise(Lanes lanes) {
  Clock joined;
  for (Group& group : groups_) {
    if ((group.lanes & lanes) != 0) joined.join(group.clock);
    if ((group.lanes & ~lanes) == 0) group.clock = {};  // So that `joined` need not be copied.
  }
  joined.see(now(lanes));
  ++time_;
  adopt(lanes, joined);
}

void WarpClock::proxy_fence(Lanes lanes) {
  change(lanes, [&](Group& group) { group.clock.proxy(now(group.lanes)); });
  ++time_;
}

}  // namespace plumb::sim
