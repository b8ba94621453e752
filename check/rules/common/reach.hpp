// On how many of a kernel's paths an event lies, which ranks the findings.
#pragma once

#include "analysis/order/paths.hpp"
#include "analysis/values/loops.hpp"
#include "rules/common/kernel_check.hpp"

namespace plumb::check {

class Reaches {
 public:
  explicit Reaches(KernelCheck& check) : graph_(check.kernel.graph), conditions_(check.values) {}

  // A branch that only picks threads leaves it on every path of the block.
  Reach of(const Event& event);

 private:
  const Graph& graph_;
  Conditions conditions_;
};

// The waits and barriers that would have ordered an early access, had its path not gone round them.
class Bypasses {
 public:
  Bypasses(const Values& values, const Paths& unordered);

  bool follows_a_wait(const Event& access) const;
  // One in a loop that the first path to the access gives no trips, or null.
  const Event* in_skipped_loop(const Event& access) const;

 private:
  bool holds(const Event& event) const;
  uint32_t counted_loop_around(uint32_t block) const;

  const Values& values_;
  const Kernel& kernel_;
  const Paths& unordered_;
  Loops loops_;
  std::map<uint32_t, const Event*> in_loop_;   // by the loop's header
  std::vector<bool> after_wait_, after_loop_;  // for each block
};

}  // namespace plumb::check
