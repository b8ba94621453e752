// Which pointer an address is an offset from.
#pragma once

#include "analysis/values/kernel.hpp"

namespace plumb::check {

struct Origin {
  bool private_memory = false;  // always shared, local, parameter or constant memory, or a table of the compiler's
  std::vector<NodeId> bases;    // arguments, loaded values and variables
};

class Origins {
 public:
  explicit Origins(const Kernel& kernel) : kernel_(kernel), graph_(kernel.graph) {}

  Origin of(NodeId address);
  // Takes a SASS address's high word into account.
  Origin of(const Event& access);

 private:
  // How surely a value is the pointer in a sum, from least to most.
  enum Rank : uint8_t { kNeutral, kIndex, kLoaded, kPointer, kVariable };

  struct Trace {
    Rank rank = kNeutral;  // kNeutral: a null pointer, or a phi on its way round a loop
    Origin origin;
  };

  Trace trace_afresh(NodeId id);
  Trace trace(NodeId id, int depth);
  Trace derive(NodeId id, int depth);
  Trace any_of(std::span<const NodeId> choices, int depth);
  bool stack_holds_private_pointers();

  const Kernel& kernel_;
  const Graph& graph_;
  // A trace that met a loop or a limit depends on where it began, and serves only the present address.
  std::unordered_map<NodeId, Trace> settled_, provisional_;
  size_t provisional_uses_ = 0;
  std::optional<bool> private_stack_;
};

}  // namespace plumb::check
