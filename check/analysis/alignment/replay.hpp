// Runs a kernel's address arithmetic for sample threads, to catch an access in the act.
#pragma once

#include "analysis/values/values.hpp"

namespace plumb::check {

struct Witness {
  std::array<uint32_t, 3> thread{}, block{};
  uint64_t address = 0;
  std::vector<std::pair<NodeId, uint64_t>> inputs;  // the sample values of what the address is computed from
};

struct Suspect {
  const Event* event = nullptr;
  int bits = 0;
  bool known_fault = false;  // so that a witness is all that is wanted

  // What the runs showed. Arguments and loaded values that no fact describes are taken to be well aligned.
  std::optional<Witness> witness;
  bool seen_aligned = false;
  bool seen_unknown = false;
  bool varies = false;  // two accesses of one launch disagree, so no choice of a base suits both
};

void replay(const Values& values, std::span<Suspect> suspects);

}  // namespace plumb::check
