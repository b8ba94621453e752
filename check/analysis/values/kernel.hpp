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
  NodeId high = Graph::kAbsent;  // SASS: of a global address
  NodeId data = Graph::kAbsent;  // the first word stored, or a bulk copy's bytes
  bool obscured = false;         // the address's low bits hold something else as well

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

// What facts say of a kernel's launches, besides the values of its arguments.
struct Launch {
  using Field = std::pair<uint32_t, uint32_t>;  // an argument's position, and a byte in it

  std::array<uint32_t, 3> block{}, grid{};  // zeros if they are not stated
  std::set<Field> described;                // the fields whose values facts are about
  std::map<Field, uint64_t> limits;         // the greatest values that fields have
};

struct Kernel {
  // A function that is no kernel is taken with unknown arguments.
  Kernel(const Module& module, const Function& function, const Deadline& deadline, Launch launch = {});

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
  const Launch launch;
  const BlockShape block_shape;  // as stated, or else as declared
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
