// What the rules of programmatic dependent launch share: the wait, and the accesses that it does not order.
#pragma once

#include "analysis/order/order.hpp"
#include "rules/common/reach.hpp"

namespace plumb::check {

struct GlobalAccess {
  const Event* event;
  bool writes;
  Origin origin;
  ThreadSet early;  // the threads that may make it before the wait
};

// A call through a pointer or into another module. A recursive call only repeats what has been seen.
bool hides_code(const Flow& flow, const Block& block);

class Pdl {
 public:
  explicit Pdl(KernelCheck& check);

  // " through argument 0", or nothing. Sets the finding's origins.
  std::string source(const GlobalAccess& access, Finding& finding) const;
  void report_early(const Rule& rule, const GlobalAccess& access, std::string_view fix);

  const Event* wait = nullptr;         // the first
  std::vector<GlobalAccess> accesses;  // the early ones, and in PTX the non-coherent loads
  std::vector<uint32_t> early_calls;   // the blocks that end in one that hides code
  std::optional<Order::Doubt> doubt;
  // If all waits hang on one argument.
  std::string switch_condition, switch_advice;
  bool switch_taken_as_set = false;

 private:
  const Event* find_wait();
  void find_switch();
  void find_accesses();
  std::optional<Field> map_field(NodeId address, const Origin& origin) const;
  void describe_path(const Event& event, const ThreadSet& early, Finding& finding) const;
  bool guarded_by_null_test(const Event& event, NodeId pointer);
  const Values& values() const { return switched_on_ ? *switched_on_ : check_.values; }

  KernelCheck& check_;
  const Kernel& kernel_;
  const Graph& graph_;
  const Describer& words_;
  Event unreached_wait_;
  std::optional<Values> switched_on_;
  std::optional<LinearForms> switched_forms_;
  std::optional<Order> order_;
  std::optional<Bypasses> bypasses_;
  std::optional<Conditions> conditions_;
};

}  // namespace plumb::check
