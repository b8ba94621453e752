// The values that a kernel computes. Equal expressions are one node, whichever registers held them.
#pragma once

#include <span>
#include <unordered_map>

#include "analysis/values/known_bits.hpp"

namespace plumb::check {

using NodeId = uint32_t;

// What a value may point into: a stack variable, by its symbol's number, or one of these.
inline constexpr uint32_t kNoPointer = kNone, kAnyStack = kNone - 1, kOtherMemory = kNone - 2;

// Operands come before their users, except where a phi closes a loop.
struct Node {
  Op op = Op::kOpaque;
  uint8_t width = 0;
  bool per_thread = false;  // it depends on the thread's index
  bool per_launch = false;  // it depends on more than the thread's index and the block's size
  NodeId a = 0, b = 0, c = 0;
  uint32_t block = 0;  // the earliest block where it can be computed
  uint32_t index = 0;  // the symbol, the argument's position, the load's number, the phi's first input, or a Converged
  uint32_t points_to = kNoPointer;
  uint32_t lane_bits = 0;  // the low bits that may differ within a warp
  uint64_t value = 0;      // the constant, the byte offset of an argument or load, or the phi's input count
  KnownBits bits;          // without stated facts, and knowing nothing of what loops bring round
};

class Graph {
 public:
  // Stands for every missing operand, and for a register that nothing has written.
  static constexpr NodeId kAbsent = 0;

  explicit Graph(size_t expected_nodes = 0);

  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return nodes_.size(); }
  bool is_constant(NodeId id) const { return nodes_[id].op == Op::kConstant; }
  std::span<const NodeId> inputs(NodeId phi) const {
    return {phi_inputs_.data() + nodes_[phi].index, nodes_[phi].value};
  }
  bool reads(Builtin builtin) const {
    return std::ranges::any_of(nodes_,
                               [&](const Node& node) { return node.op == Op::kSymbol && node.index == builtin; });
  }
  // The predicate that this one negates, or kAbsent.
  NodeId negation_of(NodeId id) const;
  // The comparison of a selected value with a constant that was taken apart into this predicate, or null.
  const Node* equality_behind(NodeId id) const {
    const auto found = equalities_.find(id);
    return found == equalities_.end() ? nullptr : &found->second;
  }
  std::pair<NodeId, int32_t> base_and_offset(NodeId id) const;

  // Calls visit(operand) for each value that the node is computed from.
  template <class Visit>
  void for_operands(NodeId id, Visit visit) const {
    const Node& node = nodes_[id];
    if (node.op == Op::kLoad) return;
    for (const NodeId operand : {node.a, node.b, node.c}) {
      if (operand != kAbsent) visit(operand);
    }
    if (node.op != Op::kPhi) return;
    for (const NodeId input : inputs(id)) {
      if (input != kAbsent) visit(input);
    }
  }

  // Marks the roots and all that they are computed from.
  std::vector<bool> slice(std::vector<NodeId> roots) const;

  // The values and the first of those that they are computed from, nearest first.
  std::vector<NodeId> nearest_sources(std::vector<NodeId> seen) const;

  NodeId constant(int width, uint64_t value);
  NodeId resize(NodeId id, int width);
  // Operands are resized to `width`, and the result is simplified.
  NodeId make(Op op, int width, NodeId a, NodeId b = kAbsent, NodeId c = kAbsent);
  NodeId add_unique(const Node& node);
  NodeId intern(const Node& node);
  // The inputs follow the block's incoming edges; kAbsent is ignored.
  NodeId add_phi(uint32_t block, int width, std::span<const NodeId> inputs, bool closes_loop);
  void set_input(NodeId phi, size_t position, NodeId input);

 private:
  NodeId build(Op op, int width, NodeId a, NodeId b, NodeId c);
  // In simplify.cpp. Each returns kAbsent if it finds nothing simpler.
  NodeId simplify(Op op, int width, NodeId a, NodeId b, NodeId c);
  NodeId simplify_with_constant(Op op, int width, NodeId a, uint64_t b);
  NodeId simplify_resize(int width, NodeId a);
  NodeId simplify_select(int width, NodeId condition, NodeId yes, NodeId no);
  NodeId simplify_equal(NodeId a, uint64_t b);
  NodeId invert(NodeId predicate) { return make(Op::kXor, 1, predicate, constant(1, 1)); }

  std::vector<Node> nodes_;
  std::vector<NodeId> phi_inputs_;
  // Of each node, the first interned node whose newest operand it is. Most have no other, which spares the table.
  std::vector<NodeId> first_user_;
  std::vector<NodeId> table_;  // open addressing, over the other interned nodes
  std::unordered_map<NodeId, Node> equalities_;
  size_t interned_ = 0;
  int depth_ = 0;  // of simplifications within simplifications
};

}  // namespace plumb::check
