#pragma once

#include <stdexcept>

#include "base/text.hpp"
#include "plumb/sim.hpp"

namespace plumb::sim {

/// Stops a kernel. Whoever catches it adds the thread and the source line.
class FatalFault : public std::runtime_error {
 public:
  FatalFault(Fault fault, const std::string& what) : std::runtime_error(what), fault_(fault) {}
  [[nodiscard]] Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Fault fault, const Parts&... parts) {
  throw FatalFault(fault, concat(parts...));
}

}  // namespace plumb::sim
