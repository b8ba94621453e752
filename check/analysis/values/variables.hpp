// The value of each register and stack word during a walk of the dominator tree, and where paths merge them.
#pragma once

#include "analysis/values/flow.hpp"
#include "analysis/values/graph.hpp"

namespace plumb::check {

using Definitions = std::vector<std::pair<uint32_t, uint32_t>>;  // variable, block

// For each block, the variables that need a phi there: the iterated dominance frontier of their definitions.
// `scopes` is RegisterUse::scopes.
std::vector<std::vector<uint32_t>> place_phis(const Flow& flow, Definitions definitions,
                                              std::span<const uint32_t> scopes);

struct RegisterUse {
  explicit RegisterUse(const Flow& flow);

  std::vector<bool> merged;  // written more than once, and read in a block that has not written it
  std::vector<uint8_t> widths;
  // A block that writes the register afresh and dominates all its uses, so that it needs phis only below; else 0.
  std::vector<uint32_t> scopes;
  Definitions definitions;  // of the merged ones
};

// Values that are forgotten when the walk leaves the blocks that their definition dominates.
class ScopedValues {
 public:
  NodeId get(uint32_t variable) const { return variable < values_.size() ? values_[variable] : Graph::kAbsent; }

  void set(uint32_t variable, NodeId value, bool scoped = true) {
    if (variable >= values_.size()) values_.resize(2 * variable + 1, Graph::kAbsent);
    if (scoped) undo_.emplace_back(variable, values_[variable]);
    values_[variable] = value;
  }

  void enter(const Flow& flow, uint32_t block) {
    for (; !scopes_.empty() && !flow.dominates(scopes_.back().first, block); scopes_.pop_back()) {
      for (; undo_.size() > scopes_.back().second; undo_.pop_back()) values_[undo_.back().first] = undo_.back().second;
    }
    scopes_.emplace_back(block, undo_.size());
  }

 private:
  std::vector<NodeId> values_;
  std::vector<std::pair<uint32_t, NodeId>> undo_;
  std::vector<std::pair<uint32_t, size_t>> scopes_;
};

}  // namespace plumb::check
