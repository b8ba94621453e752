// Remembers who last touched each word of shared memory, and finds the accesses that nothing orders.
#pragma once

#include <memory>

#include "analysis/block/hazard.hpp"

namespace plumb::check {

// What a warp knows of the others. The lanes of one warp are taken to be in order among themselves.
struct Clock {
  std::array<uint32_t, kLanes> seen{};  // for each warp, the time up to which all that it did is in the past
  uint32_t unsure = 0;                  // the warps that it may have waited for in a way that is not followed
};

class SharedMemory {
 public:
  static constexpr uint32_t kBytes = 1 << 18;

  // One lane's part in an instruction.
  struct Touch {
    uint32_t event = kNone, time = 0;
    uint32_t unsure = 0;
    uint16_t thread = 0;
    uint8_t bytes = 0;  // of a word, a bit for each
    bool has_value = false;

    explicit operator bool() const { return event != kNone; }
    uint32_t warp() const { return thread / kLanes; }
  };

  struct Extent {
    uint32_t lowest = kNone, end = 0;
  };

  SharedMemory(const Program& program, std::span<const Clock> clocks);

  // `value` is the first word of a store.
  void touch(Touch touch, uint32_t address, uint32_t size, uint32_t value);
  // A load whose size is in its map has none here.
  void fill(uint32_t event, uint32_t address, std::optional<uint32_t> size);
  void expect_bytes(uint32_t bytes) { largest_fill_ = std::max(largest_fill_, bytes); }
  void fence(uint32_t warp, uint32_t time);
  void test_mbarrier(uint32_t warp, uint32_t time) { last_test_ = warps_[warp].last_test = time; }

  // ptxas counts groups by warp. That ends none later than counting by thread would.
  void commit(uint32_t warp, bool bulk) { groups(warp, bulk).ends.push_back(kInFlight); }
  void wait(uint32_t warp, bool bulk, uint64_t left, uint32_t time);
  // From now on nothing is said of the copies that the warp has begun.
  void lose_track(uint32_t warp, bool bulk, uint32_t time) { groups(warp, bulk).lost_until = time; }
  // An mbarrier will tell of their end. Which one is not followed, so they are in flight until anyone tests any.
  void signal(uint32_t warp, uint32_t time) { groups(warp, false).signalled_until = time; }

  std::vector<Hazard> hazards() const;
  const Extent& extent(uint32_t event) const { return extents_[event]; }
  // Whether two warps stored to the same bytes by one instruction, at an address that should tell threads apart.
  bool collided() const { return collided_; }
  // Whether a warp after the first used such an address.
  bool spread() const { return spread_; }

 private:
  static constexpr uint32_t kInFlight = UINT32_MAX, kPageWords = 128;

  struct Word {
    Touch write, copy;
    std::array<Touch, 2> reads;  // the latest, and the latest by another warp
    uint32_t value = 0, group = 0;
  };

  struct Groups {
    std::vector<uint32_t> ends;  // when a wait ended each committed group
    size_t ended = 0;
    uint32_t lost_until = 0, signalled_until = 0;
  };

  struct Warp {
    std::array<Groups, 2> groups;
    uint32_t fenced_until = 0, last_test = 0;
  };

  // An unfenced store may yet turn out to have been overwritten or fenced by a warp that had not run.
  struct Found {
    Hazard hazard;
    bool after_test = false;
    uint32_t unless_fence_after = kNone;
  };

  Groups& groups(uint32_t warp, bool bulk) { return warps_[warp].groups[bulk]; }
  bool is_concurrent(const Touch& earlier, const Touch& touch) const;
  void check_copy(const Word& word, const Touch& touch, uint32_t address);
  void check_fence(const Word& word, const Touch& touch, uint32_t address);
  void check_writes(const Word& word, const Touch& touch, uint32_t address, uint32_t value);
  void touch_word(Word& word, const Touch& touch, uint32_t address, uint32_t value);
  Found* note(Hazard::Kind kind, const Touch& named, const Touch& other, uint32_t address);
  bool may_be_filled(uint32_t address) const;

  const Program& program_;
  std::span<const Clock> clocks_;
  std::vector<Warp> warps_;
  std::vector<std::unique_ptr<std::array<Word, kPageWords>>> pages_;
  std::vector<Extent> extents_;  // by event
  std::map<std::tuple<Hazard::Kind, uint32_t, uint32_t>, Found> found_;
  std::set<std::pair<uint32_t, uint32_t>> fills_;  // address, and size or 0
  uint32_t largest_fill_ = 0, last_fence_ = 0, last_test_ = 0;
  bool collided_ = false, spread_ = false;
};

}  // namespace plumb::check
