// What a run of a block can show.
#pragma once

#include "analysis/block/warp_values.hpp"

namespace plumb::check {

struct Hazard {
  enum Kind : uint8_t {
    kRace,        // `event` is a store, and `other` an access by another warp
    kInFlight,    // `event` is an access, and `other` a copy that it is not ordered after the end of
    kUnfenced,    // `event` reads through the async proxy what `other` stored
    kDivergence,  // `event` is a barrier that one thread passes while the other is at `other`
  };

  Kind kind;
  uint32_t event, other;
  uint32_t thread, other_thread;
  uint32_t address = 0;
  Trial trial{};
};

}  // namespace plumb::check
