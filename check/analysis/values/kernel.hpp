// A kernel as the analyses see it: control flow, values, and the accesses and synchronisation in between.
#pragma once

#include <set>
#include <unordered_map>

#include "analysis/values/flow.hpp"
#include "analysis/values/graph.hpp"
#include "ir/limits.hpp"

namespace plumb::check {

// An Op::kAccess or Op::kSync, with its operands' values.
struct Event {
  const Instruction* instruction = nullptr;
  const Access* access = nullptr;  // null for a Sync
  uint32_t block = 0;
  NodeId guard = Graph::kAbsent;
  NodeId a = Graph::kAbsent, b = Graph::kAbsent, c = Graph::kAbsent;
  NodeId result = Graph::kAbsent;
  bool obscured = false;  // the address's low bits hold something else as well

  Sync sync() const { return static_cast<Sync>(instruction->extra); }
  bool is(Sync kind) const { return !access && sync() == kind; }
};

struct BlockValues {
  bool live = false;
  NodeId condition = Graph::kAbsent;                 // the guard of its last instruction
  NodeId selector = Graph::kAbsent;                  // which edge a jump table takes, if known
  NodeId first_node = 0, end_phi = 0, end_node = 0;  // the nodes made while reading it, phis first
  uint32_t first_event = 0, end_event = 0;
};

struct LoadSite {
  const Instruction* instruction;
  uint32_t block;
};

// Arguments' positions, and bytes in them.
using FieldSet = std::set<std::pair<uint32_t, uint32_t>>;

struct Kernel {
  // A function that is no kernel is taken with unknown arguments.
  Kernel(const Module& module, const Function& function, const Deadline& deadline, FieldSet described = {});

  std::span<const Event> events_of(uint32_t block) const {
    return {events.data() + values[block].first_event, events.data() + values[block].end_event};
  }
  // The variable that the node is the address of, or null.
  const Symbol* variable(NodeId id) const {
    return graph[id].op == Op::kSymbol && graph[id].index >= kWindow ? &module.symbols[graph[id].index] : nullptr;
  }
  // Which input of the target's phis the edge feeds.
  size_t input_position(const Edge& edge) const { return edge_positions[&edge - flow.edges.data()]; }

  const Module& module;
  const Function& function;
  const Deadline& deadline;
  const FieldSet described;  // what facts will be stated about
  Flow flow;
  Graph graph;
  std::vector<BlockValues> values;
  std::vector<Event> events;
  std::vector<LoadSite> loads;
  std::vector<NodeId> on_stack;  // the values that are stored there, other than by spills
  std::vector<uint32_t> edge_positions;
};

// printf, assert, the device heap and the compiler's own helpers touch nothing that the analyses follow.
bool is_runtime_call(const Call& call);

}  // namespace plumb::check
