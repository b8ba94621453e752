// Runs a kernel's first block for a few launches, and keeps the hazards that do not rest on a guess.
#pragma once

#include "analysis/block/hazard.hpp"

namespace plumb::check {

struct Hazards {
  explicit Hazards(const Values& values);

  std::optional<Program> program;  // if there was anything to run
  std::vector<Hazard> found;
  bool shape_is_guessed = false;
  bool may_be_one_warp = false;  // nothing gives the block's size, and all its barriers are a warp's
};

}  // namespace plumb::check
