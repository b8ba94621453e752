// Puts contracts of alignment into words, and picks those that a caller would not meet by chance.
#pragma once

#include "rules/common/kernel_check.hpp"

namespace plumb::check {

// Whether the access goes through that value, rather than being offset or sized by it.
bool is_pointer(NodeId value, const Access& access, const Origin& origin);

class Contracts {
 public:
  Contracts(KernelCheck& check, const Rule& rule)
      : check_(check), graph_(check.kernel.graph), words_(check.words), rule_(rule) {}

  // "argument 0 must be 16-byte aligned and argument 2 a multiple of 4". The finding gets the clauses.
  std::string state(const Event& event, std::span<const Need> needs, Finding& finding) const;
  // For a TMA box whose elements' size is not known.
  std::string state_box(const Event& event) const;

  // A demand goes beyond what an element's type and cudaMalloc give. Only the strongest on each value is listed.
  void note_demands(const Event& event, std::span<const Need> needs, bool of_unknown_box);
  void list_demands();

 private:
  bool is_demand(const Event& event, const Need& need) const;
  bool is_pitch(const Event& event, NodeId value) const;
  Finding& list(const Event& event);

  KernelCheck& check_;
  const Graph& graph_;
  const Describer& words_;
  const Rule& rule_;
  std::set<std::tuple<Need, Use, uint16_t>> seen_;  // with the access's use and size
  std::map<NodeId, std::pair<Need, const Event*>> strongest_;
  const Event* box_ = nullptr;  // the first
};

}  // namespace plumb::check
