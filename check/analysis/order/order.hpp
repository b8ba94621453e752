// Which accesses can happen before the grid wait has returned, on their own thread or through a barrier.
#pragma once

#include "analysis/order/paths.hpp"
#include "analysis/values/conditions.hpp"
#include "analysis/values/dependence.hpp"
#include "analysis/values/linear.hpp"
#include "analysis/values/origin.hpp"

namespace plumb::check {

// Every barrier is first taken to hold its threads back. One that can complete with nothing but unordered
// arrivals lets them go, which may free further barriers. What is still held at the end is in order.
class Order {
 public:
  Order(const Values& values, const LinearForms& forms);

  const Paths& unordered() const { return early_; }

  // A barrier that orders the block only if that has a thread which nothing says it has.
  struct Doubt {
    uint32_t barrier;
    size_t thread;  // the first that would do, as a member of a ThreadSet
  };
  std::optional<Doubt> doubt() const;

 private:
  // The bytes of shared memory where an mbarrier operand may lie.
  struct Extent {
    uint32_t first = 0, last = 0, stride = 0;

    bool overlaps(const Extent& other) const;
  };

  // An operation on some mbarrier, and the threads that may do it to that one while unordered.
  struct Peer {
    uint32_t event;
    ThreadSet early;
  };

  // In order.cpp. Each returns the threads that the barrier does not hold.
  ThreadSet escapes(uint32_t event);
  ThreadSet escapes_warp(uint32_t event);
  ThreadSet escapes_named(uint32_t event, uint32_t id);
  ThreadSet escapes_cluster(uint32_t event);
  bool has_known_id(uint32_t event) const;
  bool falls_short_under_any_id(uint32_t event);
  ThreadSet with_id(uint32_t event, uint32_t id);
  const std::vector<uint32_t>& turns(uint32_t id);
  const ThreadSet& users_of(uint32_t id);
  const ThreadSet& reaching(uint32_t event);

  // In keepers.cpp.
  ThreadSet staying(uint32_t barrier, const ThreadSet& keepers);
  bool leaves_with_the_rest(NodeId condition, bool value, bool first, bool in_warp, int depth = 0) const;
  void note_reliance(uint32_t barrier, const ThreadSet& keepers);

  // In mbarriers.cpp.
  void locate_mbarriers();
  const Phases::Addresses& early_addresses(uint32_t event);
  std::vector<Peer> peers_in(const Extent& extent);
  ThreadSet escapes_mbarrier(uint32_t test);
  bool holds(uint32_t test, const Extent& extent);
  bool needs_all_of_block(const ThreadSet& arriving, const ThreadSet& keepers, std::optional<uint64_t> count) const;
  bool arrivals_fall_short(std::span<const Peer> peers, int phases);
  bool bytes_fall_short(std::span<const Peer> peers);
  bool bytes_are_always_expected(std::span<const Peer> peers);
  bool is_skipped_with_bytes(const Event& copy, const Event& expect);
  uint64_t source_of(const Event& copy);

  const Values& values_;
  const Kernel& kernel_;
  const LinearForms& forms_;
  Origins origins_;
  Threads threads_;
  Paths early_;
  std::optional<Paths> all_;
  std::optional<Conditions> conditions_;
  std::optional<Dependence> dependence_;
  std::map<uint32_t, size_t> doubts_;  // by barrier
  std::vector<uint32_t> named_, cluster_, mbarriers_;
  std::unordered_map<uint32_t, std::vector<uint32_t>> turns_;
  std::unordered_map<uint32_t, ThreadSet> users_;  // of each named barrier
  std::unordered_map<uint32_t, Extent> extents_;
  std::unordered_map<uint32_t, std::vector<uint32_t>> at_address_;   // the operands that are one mbarrier
  std::vector<uint32_t> staged_;                                     // and those that are one of several
  std::unordered_map<uint32_t, Phases::Addresses> early_addresses_;  // until more threads are let go
};

}  // namespace plumb::check
