// What is known of each value on every run of a kernel, given the stated facts.
#pragma once

#include "analysis/values/facts.hpp"

namespace plumb::check {

class Values {
 public:
  Values(const Kernel& kernel, std::span<const Fact> facts);

  KnownBits bits(NodeId id) const { return bits_[id]; }
  bool needed(NodeId id) const { return needed_[id]; }
  bool reachable(uint32_t block) const { return reachable_[block]; }
  bool reachable(const Event& event) const {
    return reachable_[event.block] && (!event.guard || bits_[event.guard].may_be(1));
  }
  bool possible(const Edge& edge) const;

  // The value on the first trip of each loop when all that is unknown is zero, and shared variables lie
  // where ptxas puts them.
  uint64_t nominal(NodeId id) const { return nominal_[id]; }

  const Kernel& kernel;
  const std::vector<Fact> facts;  // by field

 private:
  void lay_out_shared_memory();
  KnownBits evaluate(NodeId id) const;
  bool sweep(bool give_up);
  uint64_t first_value(NodeId id) const;

  std::vector<bool> needed_, reachable_;
  std::vector<KnownBits> bits_;
  std::vector<uint8_t> revisions_;
  std::vector<uint64_t> nominal_;
  std::unordered_map<uint32_t, std::pair<uint64_t, bool>> shared_;  // each symbol's address, and whether it is certain
};

}  // namespace plumb::check
