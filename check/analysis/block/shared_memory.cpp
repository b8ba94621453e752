#include "analysis/block/shared_memory.hpp"

namespace plumb::check {
namespace {

constexpr size_t kMaxHazards = 512, kMaxFills = 1024;

// The lanes of one instruction may share a word.
SharedMemory::Touch joined(const SharedMemory::Touch& earlier, SharedMemory::Touch touch) {
  if (earlier.time != touch.time || earlier.bytes == touch.bytes) return touch;
  touch.bytes |= earlier.bytes;
  touch.has_value = false;
  return touch;
}

}  // namespace

SharedMemory::SharedMemory(const Program& program, std::span<const Clock> clocks)
    : program_(program),
      clocks_(clocks),
      warps_(clocks.size()),
      pages_(kBytes / 4 / kPageWords),
      extents_(program.touching.size()) {}

void SharedMemory::touch(Touch touch, uint32_t address, uint32_t size, uint32_t value) {
  const uint32_t end = std::min(address + size, kBytes);
  Extent& extent = extents_[touch.event];
  extent = {std::min(extent.lowest, address), std::max(extent.end, end)};
  if (touch.thread >= kLanes && address != extent.lowest &&
      program_.dependence.has(program_.kernel.events[touch.event].a, Dependence::kThread))
    spread_ = true;
  for (; address < end; address = (address | 3) + 1) {
    auto& page = pages_[address / 4 / kPageWords];
    if (!page) page = std::make_unique<std::array<Word, kPageWords>>();
    touch.bytes = low_mask(static_cast<int>(std::min(end - address, 4U))) << address % 4 & 15;
    touch_word((*page)[address / 4 % kPageWords], touch, address, value);
    touch.has_value = false;
  }
}

void SharedMemory::touch_word(Word& word, const Touch& touch, uint32_t address, uint32_t value) {
  const Touching touching = program_.touching[touch.event];
  if (touching == Touching::kOperand || touching == Touching::kCopyOut) check_fence(word, touch, address);
  if (word.copy && touching != Touching::kCopyIn) check_copy(word, touch, address);
  if (touching == Touching::kOperand) return;  // How long it reads, and which warp reads which rows, is not followed.
  if (word.copy.event == touch.event && is_concurrent(word.copy, touch)) collided_ = true;
  if (is_concurrent(word.write, touch)) check_writes(word, touch, address, value);
  if (touching == Touching::kWrite || touching == Touching::kCopyIn) {
    for (const Touch& read : word.reads) {
      if (!is_concurrent(read, touch)) continue;
      touching == Touching::kWrite ? note(Hazard::kRace, touch, read, address)
                                   : note(Hazard::kInFlight, read, touch, address);
    }
    word.write = touching == Touching::kWrite ? joined(word.write, touch) : Touch{};
    word.value = value;
  }
  if (touching == Touching::kRead) {
    if (word.reads[0].warp() != touch.warp()) word.reads[1] = word.reads[0];
    word.reads[0] = joined(word.reads[0], touch);
  } else if (touching != Touching::kWrite) {
    word.copy = touch;
    word.group = groups(touch.warp(), touching == Touching::kCopyOut).ends.size();
  }
}

bool SharedMemory::is_concurrent(const Touch& earlier, const Touch& touch) const {
  return (earlier.bytes & touch.bytes) && earlier.warp() != touch.warp() &&
         clocks_[touch.warp()].seen[earlier.warp()] < earlier.time && !(touch.unsure >> earlier.warp() & 1) &&
         !(earlier.unsure >> touch.warp() & 1);
}

// The word's last store is concurrent with this access.
void SharedMemory::check_writes(const Word& word, const Touch& touch, uint32_t address, uint32_t value) {
  const Touching touching = program_.touching[touch.event];
  if (touching != Touching::kWrite) {
    note(touching == Touching::kCopyIn ? Hazard::kInFlight : Hazard::kRace, word.write, touch, address);
    return;
  }
  // Two stores of one value do no harm, and one instruction's unknown values may be the same.
  const Event &first = program_.kernel.events[word.write.event], &second = program_.kernel.events[touch.event];
  if (&first == &second && program_.dependence.has(first.a, Dependence::kThread)) collided_ = true;
  const bool comparable = first.access->alignment == second.access->alignment && address % first.access->alignment == 0;
  const bool differ = word.write.has_value && touch.has_value
                          ? word.value != value
                          : word.write.has_value != touch.has_value && first.data != second.data;
  if (comparable && first.access->alignment >= 4 && differ) note(Hazard::kRace, touch, word.write, address);
}

void SharedMemory::check_copy(const Word& word, const Touch& touch, uint32_t address) {
  const Touch& copy = word.copy;
  const bool bulk = program_.touching[copy.event] == Touching::kCopyOut;
  const Groups& own = groups(copy.warp(), bulk);
  const bool may_be_told = copy.time <= own.signalled_until && (last_test_ != 0 || touch.unsure != 0);
  if (!(copy.bytes & touch.bytes) || copy.time <= own.lost_until || may_be_told ||
      (bulk && program_.touching[touch.event] != Touching::kWrite))
    return;
  Touch end = copy;
  end.time = word.group < own.ends.size() ? own.ends[word.group] : kInFlight;
  if (copy.warp() == touch.warp() ? end.time == kInFlight : is_concurrent(end, touch))
    note(Hazard::kInFlight, touch, copy, address);
}

void SharedMemory::check_fence(const Word& word, const Touch& touch, uint32_t address) {
  const Touch& store = word.write;
  if (!(store.bytes & touch.bytes) || store.time <= warps_[store.warp()].fenced_until) return;
  const bool ordered = store.warp() == touch.warp() || clocks_[touch.warp()].seen[store.warp()] >= store.time;
  if (!ordered && !(touch.unsure >> store.warp() & 1)) return;
  if (Found* found = note(Hazard::kUnfenced, touch, store, address)) {
    found->after_test = !ordered || warps_[touch.warp()].last_test > store.time;
    if (!ordered) found->unless_fence_after = store.time;
  }
}

void SharedMemory::fill(uint32_t event, uint32_t address, std::optional<uint32_t> size) {
  if (fills_.size() == kMaxFills) return;
  extents_[event].lowest = address;
  fills_.emplace(address, size.value_or(0));
}

// It is disputed whether a fence covers other threads' stores that are in its past. Here it does.
void SharedMemory::fence(uint32_t warp, uint32_t time) {
  const Clock& clock = clocks_[warp];
  for (uint32_t other = 0; other < warps_.size(); ++other) {
    const bool up_to_now = other == warp || clock.unsure >> other & 1;
    warps_[other].fenced_until = std::max(warps_[other].fenced_until, up_to_now ? time : clock.seen[other]);
  }
  last_fence_ = clock.unsure ? kNone : std::max(last_fence_, time);
}

void SharedMemory::wait(uint32_t warp, bool bulk, uint64_t left, uint32_t time) {
  for (Groups& own = groups(warp, bulk); own.ends.size() - own.ended > left; ++own.ended) own.ends[own.ended] = time;
}

// Null for a repeat.
SharedMemory::Found* SharedMemory::note(Hazard::Kind kind, const Touch& named, const Touch& other, uint32_t address) {
  if (found_.size() == kMaxHazards) return nullptr;
  const auto [entry, added] = found_.try_emplace({kind, named.event, other.event});
  if (!added) return nullptr;
  entry->second.hazard = {kind, named.event, other.event, named.thread, other.thread, address};
  return &entry->second;
}

// A tensor load brings no more than its mbarrier expects. One that never ran may land anywhere.
bool SharedMemory::may_be_filled(uint32_t address) const {
  for (uint32_t event = 0; event < extents_.size(); ++event) {
    if (program_.touching[event] == Touching::kFill && (extents_[event].lowest == kNone || fills_.size() == kMaxFills))
      return true;
  }
  return std::ranges::any_of(fills_, [&](const auto& fill) {
    return address >= fill.first && address - fill.first < (fill.second     ? fill.second
                                                            : largest_fill_ ? largest_fill_
                                                                            : kBytes);
  });
}

std::vector<Hazard> SharedMemory::hazards() const {
  std::vector<Hazard> hazards;
  std::set<uint32_t> in_flight;
  for (const auto& [key, found] : found_) {
    if (found.hazard.kind == Hazard::kInFlight) in_flight.insert(found.hazard.event);
  }
  for (const auto& [key, found] : found_) {
    const Hazard& hazard = found.hazard;
    const bool said_better = hazard.kind == Hazard::kRace && program_.touching[hazard.other] == Touching::kCopyOut &&
                             in_flight.contains(hazard.event);
    const bool doubtful = last_fence_ > found.unless_fence_after || (found.after_test && may_be_filled(hazard.address));
    if (!said_better && !doubtful) hazards.push_back(hazard);
  }
  return hazards;
}

}  // namespace plumb::check
