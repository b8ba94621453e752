// Which pointer an address is an offset from.
#pragma once

#include "analysis/kernel.hpp"

namespace plumb::check {

struct Origin {
  bool private_memory = false;  // always shared, local, parameter or constant memory, or a table of the compiler's
  std::vector<NodeId> bases;    // arguments, loaded values and variables
};

Origin origin_of(const Kernel& kernel, NodeId address);

// Takes a SASS address's high word into account.
Origin origin_of(const Kernel& kernel, const Event& access);

}  // namespace plumb::check
