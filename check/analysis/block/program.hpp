// The part of a kernel that decides which threads meet which barriers, and where they touch shared memory.
#pragma once

#include "analysis/values/dependence.hpp"
#include "analysis/values/loops.hpp"

namespace plumb::check {

enum class Touching : uint8_t {
  kNothing,
  kRead,
  kWrite,
  kCopyIn,   // the target of a cp.async
  kCopyOut,  // the source of a bulk or tensor store
  kFill,     // the target of a bulk or tensor load
  kOperand,  // read by a tensor core
};

// The blocks between a branch and the first block that all its ways come to.
struct Region {
  uint32_t join = kNone;  // kNone if a thread may exit or meet a barrier first
  std::vector<uint32_t> blocks;
  bool may_wait = false, moves_copies = false, fences = false;
};

class Program {
 public:
  struct Code {
    std::vector<NodeId> phis, nodes;
    std::vector<uint32_t> events;
    bool doomed = false;  // it only leads to a trap or a failed assert
  };

  static constexpr uint32_t kUnknownSlot = 1;

  explicit Program(const Values& values);

  // For a branch whose condition is not known.
  const Region& region_after(uint32_t block);

  const Values& values;
  const Kernel& kernel;
  const Loops loops;
  const Dependence dependence;
  std::vector<Code> code;          // by block
  std::vector<Touching> touching;  // by event
  std::vector<bool> runs_on;       // by event: its address advances for as many trips as were guessed
  std::vector<uint32_t> slots;     // by node: where a warp keeps its value
  uint32_t slot_count = 2;
  std::vector<bool> is_test;    // the results of mbarrier tests
  std::vector<bool> is_size;    // the values that are ordered or added to an address, and so are no mere flags
  std::vector<NodeId> sampled;  // the arguments and loads that no fact fixes
  size_t size = 0;
  bool has_sizes = false, has_flags = false;  // among the values that no fact fixes

 private:
  void classify_events();
  bool writes_back(const Event& store, NodeId data, int depth = 0) const;
  void find_counters(NodeId id, std::vector<NodeId>& counters, int& budget) const;
  void ignore_polling();
  std::vector<bool> find_computable() const;
  bool is_sampled(const Node& load) const;
  void select_nodes();
  void note_effects(uint32_t block, Region& region, bool& blocked) const;

  std::vector<bool> computable_;  // the values that need not depend on data
  std::unordered_map<uint32_t, Region> regions_;
};

// Whether a kernel has anything for a run of its block to find.
bool is_worth_running(const Kernel& kernel);

bool ends_in_trap(const Block& block);
// Whether the block ends in code that may do anything.
bool ends_unseen(const Flow& flow, uint32_t block);

}  // namespace plumb::check
