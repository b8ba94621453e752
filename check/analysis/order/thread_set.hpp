// Sets of a block's threads.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

namespace plumb::check {

// Member x is the thread (x, 0, 0), and member kRowThreads + x stands for all others with that x. The rest are
// samples of those with a y, a z or a block size, so that a thread which is picked by these can be told apart.
inline constexpr size_t kRowThreads = 1024, kSampleThreads = 512, kWarpSize = 32;
inline constexpr size_t kSetThreads = 2 * kRowThreads + kSampleThreads;

// A kernel has a set for each event and path but few that differ, so copies share their bits and compare at once.
class ThreadSet {
 public:
  using Warps = std::array<uint32_t, kSetThreads / kWarpSize>;  // a mask of lanes for each

  ThreadSet() = default;
  explicit ThreadSet(const Warps& warps);
  // These lanes of every warp.
  static ThreadSet lanes(uint32_t mask);
  // The members from `first` up to `end`.
  static ThreadSet range(size_t first, size_t end);

  bool any() const { return shared_ != nullptr; }
  bool none() const { return shared_ == nullptr; }
  bool has(size_t thread) const { return any() && shared_->warps[thread / kWarpSize] >> thread % kWarpSize & 1; }
  bool covers(const ThreadSet& other) const {
    return other.none() || shared_ == other.shared_ || (any() && covers_bits(other));
  }
  bool operator==(const ThreadSet& other) const { return covers(other) && other.covers(*this); }
  // The set must not be empty.
  size_t first() const;
  size_t count_in_first_row() const { return any() ? shared_->in_first_row : 0; }
  // Every thread that shares a warp with a member.
  ThreadSet whole_warps() const;

  ThreadSet operator&(const ThreadSet& other) const;
  ThreadSet operator|(const ThreadSet& other) const;
  ThreadSet operator-(const ThreadSet& other) const;
  void operator&=(const ThreadSet& other) { *this = *this & other; }
  void operator|=(const ThreadSet& other) { *this = *this | other; }
  void operator-=(const ThreadSet& other) { *this = *this - other; }

 private:
  struct Shared {
    Warps warps;
    size_t in_first_row;
  };

  bool covers_bits(const ThreadSet& other) const;
  template <class Operation>
  ThreadSet combine(const ThreadSet& other, Operation operation) const;

  std::shared_ptr<const Shared> shared_;  // null if it is empty
};

}  // namespace plumb::check
