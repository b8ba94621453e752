#include "analysis/block/barriers.hpp"

namespace plumb::check {
namespace {

constexpr size_t kMaxMismatches = 32;

void join(Clock& clock, const Clock& other) {
  for (uint32_t warp = 0; warp < kLanes; ++warp) clock.seen[warp] = std::max(clock.seen[warp], other.seen[warp]);
  clock.unsure |= other.unsure;
}

uint32_t first_thread(const Barriers::Arrival& arrival) {
  return arrival.warp * kLanes + std::countr_zero(arrival.lanes);
}

}  // namespace

Barriers::Barriers(const Program& program, std::span<Clock> clocks, const Trial& trial)
    : program_(program), clocks_(clocks), alive_(clocks.size()), passed_(trial.threads()) {
  for (uint32_t warp = 0; warp < alive_.size(); ++warp)
    alive_[warp] = low_mask(static_cast<int>(std::min(trial.threads() - warp * kLanes, kLanes)));
}

void Barriers::arrive(uint32_t id, uint32_t warp, uint32_t time) {
  Barrier& barrier = barriers_[id];
  join(barrier.arrived, clocks_[warp]);
  barrier.arrived.seen[warp] = time;
  ++barrier.arrived_warps;
}

std::vector<Barriers::Arrival> Barriers::release(uint32_t time) {
  std::vector<Arrival> released;
  for (Barrier& barrier : barriers_) {
    if (barrier.waiting.empty() || !complete(barrier, time)) continue;
    released.insert(released.end(), barrier.waiting.begin(), barrier.waiting.end());
    barrier = {};
  }
  return released;
}

bool Barriers::complete(Barrier& barrier, uint32_t time) {
  std::array<uint32_t, kLanes> lanes{};
  for (const Arrival& arrival : barrier.waiting) lanes[arrival.warp] |= arrival.lanes;
  uint32_t waiting = 0, gone = 0;
  for (uint32_t warp = 0; warp < alive_.size(); ++warp) {
    if (lanes[warp] != 0 && lanes[warp] != alive_[warp]) return false;
    if (lanes[warp] == alive_[warp]) (lanes[warp] ? waiting : gone) |= 1U << warp;
  }
  const uint32_t count = barrier.waiting[0].count, here = kLanes * (std::popcount(waiting) + barrier.arrived_warps);
  const bool whole_block = static_cast<size_t>(std::popcount(waiting | gone)) == alive_.size();
  if (!whole_block && (count == 0 || here < count)) return false;

  Clock known = barrier.arrived;
  const uint32_t members = waiting | (whole_block ? gone : 0);
  for (uint32_t warp = 0; warp < alive_.size(); ++warp) {
    if (members >> warp & 1) join(known, clocks_[warp]);
  }
  for (uint32_t warp = 0; warp < alive_.size(); ++warp) {
    if (members >> warp & 1) known.seen[warp] = time;
  }
  // With more than it counts, which of them meet depends on an order that the run does not know.
  known.unsure = count != 0 && here > count ? UINT32_MAX : known.unsure & ~members;
  for (const Arrival& arrival : barrier.waiting) clocks_[arrival.warp] = known;
  if (std::ranges::none_of(barrier.waiting, &Arrival::count)) compare_instructions(barrier.waiting);
  return true;
}

void Barriers::compare_instructions(std::span<const Arrival> waiting) {
  for (const Arrival& arrival : waiting) {
    for (uint32_t rest = arrival.lanes; rest; rest &= rest - 1)
      ++passed_[arrival.warp * kLanes + std::countr_zero(rest)];
    for (auto& [events, mismatch] : mismatches_) {
      const uint32_t thread = mismatch.hazard.thread;
      if (arrival.event == mismatch.hazard.other && arrival.warp == thread / kLanes &&
          arrival.lanes >> thread % kLanes & 1)
        mismatch.caught_up = true;
    }
  }
  if (std::ranges::count(waiting, waiting[0].event, &Arrival::event) == std::ssize(waiting)) return;
  for (const Arrival& one : waiting) {
    for (const Arrival& other : waiting) {
      if (one.event == other.event || mismatches_.size() == kMaxMismatches) continue;
      const Hazard hazard{Hazard::kDivergence, one.event, other.event, first_thread(one), first_thread(other)};
      const auto [entry, added] = mismatches_.try_emplace({one.event, other.event}, Mismatch{hazard});
      const Hazard& kept = entry->second.hazard;
      if (one.warp == other.warp && !entry->second.caught_up && kept.thread / kLanes != kept.other_thread / kLanes)
        entry->second.hazard = hazard;
    }
  }
}

// Warps with roles of their own meet at different instructions by design. They do not then come to each other's.
std::vector<Hazard> Barriers::hazards(bool whole_warps) const {
  std::vector<Hazard> skipped, split;
  for (const auto& [events, mismatch] : mismatches_) {
    const Hazard& hazard = mismatch.hazard;
    const bool other_exited = !(alive_[hazard.other_thread / kLanes] >> hazard.other_thread % kLanes & 1);
    if (mismatch.caught_up && other_exited && passed_[hazard.thread] > passed_[hazard.other_thread])
      skipped.push_back(hazard);
    if (hazard.thread / kLanes == hazard.other_thread / kLanes && whole_warps &&
        !program_.kernel.function.split_barriers)
      split.push_back(hazard);
  }
  // Once threads are out of step, all that follows is wrong too.
  std::vector<Hazard>& found = skipped.empty() ? split : skipped;
  found.resize(std::min<size_t>(found.size(), 1));
  return found;
}

}  // namespace plumb::check
