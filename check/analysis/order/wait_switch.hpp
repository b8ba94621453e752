// The argument that every wait of a kernel is conditional on, as in `if (use_pdl) wait`.
#pragma once

#include "analysis/values/values.hpp"

namespace plumb::check {

struct WaitSwitch {
  NodeId argument = Graph::kAbsent;  // the word that holds it
  uint32_t byte = 0;                 // of that word
  bool one_byte = false;

  auto operator<=>(const WaitSwitch&) const = default;
};

std::optional<WaitSwitch> find_wait_switch(const Values& values);

}  // namespace plumb::check
