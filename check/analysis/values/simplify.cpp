// Rewrites that bring equal values, and above all equal conditions, to one spelling.
#include "analysis/values/graph.hpp"

namespace plumb::check {

NodeId Graph::simplify(Op op, int width, NodeId a, NodeId b, NodeId c) {
  const Node x = nodes_[a], y = nodes_[b];
  if (op == Op::kResize) return simplify_resize(width, a);
  if (op == Op::kSelect) return simplify_select(width, a, b, c);
  if (op == Op::kShuffle || op == Op::kVoteAll || op == Op::kVoteAny) return x.lane_bits == 0 ? a : kAbsent;
  if (op == Op::kSignExtend) return x.bits.zero >> (x.width - 1) & 1 ? resize(a, width) : kAbsent;
  if (op == Op::kPack) {
    if (y.op == Op::kConstant && y.value == 0) return resize(a, width);
    const Node& shifted = nodes_[y.a];
    const bool halves = x.op == Op::kResize && y.op == Op::kResize && shifted.op == Op::kShiftRight &&
                        shifted.a == x.a && shifted.width == width && is_constant(shifted.b) &&
                        nodes_[shifted.b].value == x.width;
    return halves ? x.a : kAbsent;
  }
  if (a == b) {
    if (op == Op::kAnd || op == Op::kOr) return a;
    if (op == Op::kSub || op == Op::kXor || is_comparison(op)) return constant(width, op == Op::kEqual);
  }
  // ptxas swaps registers with three exclusive ors.
  if (op == Op::kXor && x.op == Op::kXor && (x.a == b || x.b == b)) return x.a == b ? x.b : x.a;
  if (op == Op::kXor && y.op == Op::kXor && (y.a == a || y.b == a)) return y.a == a ? y.b : y.a;
  if (op == Op::kSub && y.op == Op::kAnd && y.a == a && is_constant(y.b)) {
    return make(Op::kAnd, width, a, constant(width, ~nodes_[y.b].value));
  }
  const auto non_negative = [&](const Node& node) { return node.bits.zero >> (x.width - 1) & 1; };
  if (op == Op::kShiftRightSigned && non_negative(x)) return make(Op::kShiftRight, width, a, b);
  if (non_negative(x) && non_negative(y)) {
    if (op == Op::kLessSigned) return make(Op::kLessUnsigned, x.width, a, b);
    if (op == Op::kDivSigned) return make(Op::kDivUnsigned, width, a, b);
    if (op == Op::kRemSigned) return make(Op::kRemUnsigned, width, a, b);
  }
  if (op == Op::kOr && width > 1 && (x.bits.maximum() & y.bits.maximum()) == 0) return make(Op::kAdd, width, a, b);
  // Known bits have folded the comparison if the constant is the largest value.
  if (is_comparison(op) && x.op == Op::kConstant) return invert(make(op, x.width, b, constant(x.width, x.value + 1)));
  return y.op == Op::kConstant ? simplify_with_constant(op, width, a, y.value) : kAbsent;
}

NodeId Graph::simplify_with_constant(Op op, int width, NodeId a, uint64_t b) {
  const Node x = nodes_[a];
  const bool chained = x.op == op && is_constant(x.b);
  const uint64_t inner = nodes_[x.b].value;
  switch (op) {
    case Op::kAdd:
      if (b == 0) return a;
      return chained ? make(op, width, x.a, constant(width, inner + b)) : kAbsent;
    case Op::kSub:
      return make(Op::kAdd, width, a, constant(width, -b));
    case Op::kMul:
    case Op::kDivUnsigned:
      if (!std::has_single_bit(b)) return kAbsent;
      return make(op == Op::kMul ? Op::kShiftLeft : Op::kShiftRight, width, a, constant(32, std::countr_zero(b)));
    case Op::kRemUnsigned:
      return std::has_single_bit(b) ? make(Op::kAnd, width, a, constant(width, b - 1)) : kAbsent;
    case Op::kAnd:
      if ((x.bits.maximum() & ~b) == 0) return a;
      if (chained) return make(op, width, x.a, constant(width, inner & b));
      // One field of a word that several were packed into.
      if (x.op == Op::kAdd && (nodes_[x.a].bits.maximum() & nodes_[x.b].bits.maximum()) == 0) {
        if ((nodes_[x.a].bits.maximum() & b) == 0) return make(op, width, x.b, constant(width, b));
        if ((nodes_[x.b].bits.maximum() & b) == 0) return make(op, width, x.a, constant(width, b));
      }
      return kAbsent;
    case Op::kXor:
      if (b == 0) return a;
      return chained ? make(op, width, x.a, constant(width, inner ^ b)) : kAbsent;
    case Op::kShiftRight:
      if (x.op == Op::kPack && 2 * b == x.width) return resize(x.b, width);
      if (x.op == Op::kShiftLeft && is_constant(x.b) && inner == b)
        return make(Op::kAnd, width, x.a, constant(width, low_mask(width) >> b));
      [[fallthrough]];
    case Op::kOr:
    case Op::kShiftRightSigned:
      return b == 0 ? a : kAbsent;
    case Op::kShiftLeft:
      if (x.op == Op::kShiftRight && is_constant(x.b) && inner == b)
        return make(Op::kAnd, width, x.a, constant(width, low_mask(width) << b));
      return b == 0 ? a : kAbsent;
    case Op::kLessUnsigned:
      return b == 1 ? make(Op::kEqual, x.width, a, constant(x.width, 0)) : kAbsent;
    case Op::kEqual:
      return simplify_equal(a, b);
    default:
      return kAbsent;
  }
}

NodeId Graph::simplify_equal(NodeId a, uint64_t b) {
  const Node x = nodes_[a];
  if (x.width == 1) return b ? a : invert(a);
  const auto equal = [&](NodeId value, uint64_t to) {
    return make(Op::kEqual, nodes_[value].width, value, constant(nodes_[value].width, to));
  };
  if (x.op == Op::kResize && nodes_[x.a].bits.maximum() <= low_mask(x.width)) return equal(x.a, b);
  if (x.op == Op::kSignExtend && b == 0) return equal(x.a, 0);
  if (x.op == Op::kOr && b == 0) {
    const NodeId first = equal(x.a, 0);
    return make(Op::kAnd, 1, first, equal(x.b, 0));
  }
  if (x.op == Op::kAdd && is_constant(x.b)) return equal(x.a, b - nodes_[x.b].value);
  if (x.op == Op::kSelect && (is_constant(x.b) || is_constant(x.c))) {
    const NodeId yes = equal(x.b, b);
    const NodeId parts = make(Op::kSelect, 1, x.a, yes, equal(x.c, b));
    if (nodes_[parts].op == Op::kAnd || nodes_[parts].op == Op::kOr)
      equalities_.try_emplace(parts, Node{.op = Op::kEqual, .width = 1, .a = a, .b = constant(x.width, b)});
    return parts;
  }
  return kAbsent;
}

NodeId Graph::simplify_resize(int width, NodeId a) {
  const Node x = nodes_[a], source = nodes_[x.a];
  if (x.op == Op::kResize && (width <= x.width || source.bits.maximum() <= low_mask(x.width)))
    return resize(x.a, width);
  if ((x.op == Op::kSignExtend || x.op == Op::kPack) && width <= source.width) return resize(x.a, width);
  if (x.op == Op::kSelect && is_constant(x.b) && is_constant(x.c)) return make(Op::kSelect, width, x.a, x.b, x.c);
  if (x.op == Op::kAdd && is_constant(x.b) && width < x.width) return make(Op::kAdd, width, x.a, x.b);
  return kAbsent;
}

NodeId Graph::simplify_select(int width, NodeId condition, NodeId yes, NodeId no) {
  if (is_constant(condition)) return nodes_[condition].value ? yes : no;
  if (yes == no) return yes;
  if (const NodeId positive = negation_of(condition)) return make(Op::kSelect, width, positive, no, yes);
  const Node y = nodes_[yes], n = nodes_[no];
  if (y.op == Op::kSelect && y.a == condition) return make(Op::kSelect, width, condition, y.b, no);
  if (n.op == Op::kSelect && n.a == condition) return make(Op::kSelect, width, condition, yes, n.c);
  if (width > 1) return kAbsent;
  if (y.op == Op::kConstant)
    return y.value ? make(Op::kOr, 1, condition, no) : make(Op::kAnd, 1, invert(condition), no);
  if (n.op == Op::kConstant)
    return n.value ? make(Op::kOr, 1, invert(condition), yes) : make(Op::kAnd, 1, condition, yes);
  if (no == condition) return make(Op::kAnd, 1, condition, yes);
  return yes == condition ? make(Op::kOr, 1, condition, no) : kAbsent;
}

}  // namespace plumb::check
