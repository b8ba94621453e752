#include "analysis/values/encodings.hpp"

namespace plumb::check {
namespace {

constexpr int kMaxSumDepth = 6, kMaxCountDepth = 3;

bool subtracts(const Graph& graph, NodeId id, int depth) {
  const Node& node = graph[id];
  if (node.op == Op::kSub) return true;
  if (node.op == Op::kMul) return graph.is_constant(node.b) && static_cast<int32_t>(graph[node.b].value) < 0;
  return depth < kMaxCountDepth && (node.op == Op::kAdd || node.op == Op::kShiftLeft) &&
         (subtracts(graph, node.a, depth + 1) || subtracts(graph, node.b, depth + 1));
}

// The sum without its terms of the form (bytes - n) % bytes.
NodeId drop_counts(Graph& graph, NodeId id, uint32_t bytes, int& dropped, int depth) {
  const Node node = graph[id];
  if (node.op == Op::kAnd && graph.is_constant(node.b) && graph[node.b].value < bytes && subtracts(graph, node.a, 0)) {
    ++dropped;
    return graph.constant(node.width, 0);
  }
  if (depth == kMaxSumDepth || (node.op != Op::kAdd && node.op != Op::kPack && node.op != Op::kResize)) return id;
  const NodeId a = drop_counts(graph, node.a, bytes, dropped, depth + 1);
  const NodeId b = node.op == Op::kAdd ? drop_counts(graph, node.b, bytes, dropped, depth + 1) : node.b;
  return a == node.a && b == node.b ? id : graph.make(node.op, node.width, a, b);
}

}  // namespace

NodeId without_zero_count(Graph& graph, NodeId address, uint32_t bytes) {
  int dropped = 0;
  const NodeId rest = drop_counts(graph, address, bytes, dropped, 0);
  return dropped == 1 ? rest : Graph::kAbsent;
}

NodeId size_in_bytes(const Graph& graph, NodeId units, uint32_t unit_bytes) {
  const auto with = [&](NodeId id, Op op, uint64_t constant) {
    return graph[id].op == op && graph[graph[id].b].bits == KnownBits::constant(constant);
  };
  if (with(units, Op::kAnd, 0xffff)) units = graph[units].a;
  if (graph[units].op == Op::kResize) units = graph[units].a;
  return with(units, Op::kShiftRight, std::countr_zero(unit_bytes)) ? graph[units].a : Graph::kAbsent;
}

}  // namespace plumb::check
