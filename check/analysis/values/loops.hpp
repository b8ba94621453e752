// How a kernel's loops nest. A loop is known by its header, which dominates it.
#pragma once

#include "analysis/values/flow.hpp"

namespace plumb::check {

struct Loops {
  explicit Loops(const Flow& flow);

  bool contains(uint32_t header, uint32_t block) const {
    return position[header] <= position[block] && position[block] < end[header];
  }

  std::vector<uint32_t> around;  // for each block, the innermost loop that holds it and is not its own; or kNone
  // An order in which only loops lead back, and each loop's blocks lie together from its header up to its `end`.
  std::vector<uint32_t> position, end;
};

}  // namespace plumb::check
