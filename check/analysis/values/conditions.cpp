#include "analysis/values/conditions.hpp"

#include <tuple>

namespace plumb::check {
namespace {

constexpr int kMaxDepth = 12;

// x, for a value that is either x or -x: the steps of a signed remainder. It has the same trailing zeros.
NodeId without_sign(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const bool two_way_phi =
      node.op == Op::kPhi && node.value == 2 && graph.inputs(id)[0] < id && graph.inputs(id)[1] < id;
  if (node.op != Op::kSelect && !two_way_phi) return id;
  const NodeId a = two_way_phi ? graph.inputs(id)[0] : node.b, b = two_way_phi ? graph.inputs(id)[1] : node.c;
  const auto negates = [&](NodeId minus, NodeId plus) {
    return graph[minus].op == Op::kSub && graph[minus].b == plus &&
           graph[graph[minus].a].bits == KnownBits::constant(0);
  };
  return negates(a, b) ? b : negates(b, a) ? a : id;
}

}  // namespace

Conditions::Conditions(const Values& values)
    : values_(values),
      graph_(values.kernel.graph),
      block_chains_(values.kernel.flow.blocks.size(), kNone),
      edge_chains_(values.kernel.flow.edges.size(), kNone) {
  const Kernel& kernel = values.kernel;
  const Flow& flow = kernel.flow;
  for (uint32_t block = 0; block < flow.blocks.size(); ++block) {
    if (!values.reachable(block)) continue;
    uint32_t entries = 0;
    for (const uint32_t edge : flow.in(block)) {
      if (!values.possible(flow.edges[edge]) || flow.dominates(block, flow.edges[edge].from)) continue;
      const bool only = ++entries == 1 && !flow.edges[edge].retreats();
      block_chains_[block] = only ? edge_chains_[edge] : block_chains_[flow.blocks[block].dominator];
    }
    for (const Edge& edge : flow.out(block)) {
      edge_chains_[&edge - flow.edges.data()] =
          edge.when == Edge::kAlways
              ? block_chains_[block]
              : assume(block_chains_[block], kernel.values[block].condition, edge.when == Edge::kIfTaken);
    }
  }

  std::vector<NodeId> roots;
  for (NodeId id = 1; id < graph_.size(); ++id) {
    if (graph_[id].op == Op::kEqual && values.needed(id)) roots.insert(roots.end(), {graph_[id].a, graph_[id].b});
  }
  tested_ = graph_.slice(std::move(roots));
}

std::vector<Condition> Conditions::nearest(uint32_t chain, size_t count) const {
  std::vector<Condition> found;
  for (; chain != kNone && found.size() < count; chain = conditions_[chain].earlier)
    found.push_back(conditions_[chain]);
  return found;
}

uint32_t Conditions::push(uint32_t chain, Condition condition) {
  condition.earlier = chain;
  conditions_.push_back(condition);
  return conditions_.size() - 1;
}

uint32_t Conditions::assume(uint32_t chain, NodeId node, uint64_t value, bool holds, int depth) {
  if (value == 0) node = without_sign(graph_, node);
  const Node& x = graph_[node];
  if (depth++ > kMaxDepth || values_.bits(node).is_constant()) return chain;
  if (!holds && values_.bits(node).maximum() == 1 && value <= 1) return assume(chain, node, value ^ 1, true, depth);
  const bool by_constant = graph_.is_constant(x.b);
  const uint64_t constant = graph_[x.b].value;
  if (x.op == Op::kXor && by_constant) return assume(chain, x.a, value ^ constant, holds, depth);
  if (x.op == Op::kResize && values_.bits(x.a).maximum() <= low_mask(x.width))
    return assume(chain, x.a, value, holds, depth);

  chain = push(chain, {.node = node, .value = value, .bits = x.width, .holds = holds});
  const auto both = [&](uint64_t each) {
    return assume(assume(chain, x.a, each, true, depth), x.b, each, true, depth);
  };
  if (x.op == Op::kPhi) return through_phi(chain, node, value, holds, depth);
  if (x.op == Op::kSelect) {
    for (const auto& [arm, other, chosen] : {std::tuple{x.b, x.c, 0}, std::tuple{x.c, x.b, 1}}) {
      const bool excluded = holds ? !values_.bits(arm).may_be(value) : values_.bits(arm) == KnownBits::constant(value);
      if (excluded) return assume(assume(chain, x.a, chosen, true, depth), other, value, holds, depth);
    }
  }
  if (!holds) return chain;
  switch (x.op) {
    case Op::kEqual:
      if (by_constant) return assume(chain, x.a, constant, value != 0, depth);
      return value ? push(chain, {.node = x.a, .minus = x.b, .bits = graph_[x.a].width}) : chain;
    case Op::kVoteAll:
    case Op::kVoteAny:
      return value == (x.op == Op::kVoteAll) ? assume(chain, x.a, value, true, depth) : chain;
    case Op::kAnd:
      if (value == 1 && values_.bits(node).maximum() == 1 && !by_constant &&
          (values_.bits(x.a).maximum() | values_.bits(x.b).maximum()) == 1)
        return both(1);
      return congruence(chain, x.a, std::countr_one(values_.bits(x.b).one | values_.bits(x.a).zero), value, depth);
    case Op::kOr:
    case Op::kPack:
      return value == 0 ? both(0) : chain;
    case Op::kAdd:  // An or of fields that do not overlap.
      return value == 0 && (values_.bits(x.a).maximum() & values_.bits(x.b).maximum()) == 0 ? both(0) : chain;
    case Op::kResize:
      return congruence(chain, x.a, x.width, value, depth);
    case Op::kRemSigned:
    case Op::kRemUnsigned:
      return values_.bits(x.b).one ? congruence(chain, x.a, values_.bits(x.b).trailing_zeros(), value, depth) : chain;
    default:
      return chain;
  }
}

uint32_t Conditions::congruence(uint32_t chain, NodeId node, int bits, uint64_t value, int depth) {
  if (value == 0) node = without_sign(graph_, node);
  const Node& x = graph_[node];
  bits = std::min<int>(bits, x.width);
  if (bits == 0 || depth++ > kMaxDepth) return chain;
  value &= low_mask(bits);
  if (x.op == Op::kResize || (x.op == Op::kPack && bits <= x.width / 2))
    return congruence(chain, x.a, bits, value, depth);
  if (x.op == Op::kOr && value == 0) return congruence(congruence(chain, x.a, bits, 0, depth), x.b, bits, 0, depth);
  return push(chain, {.node = node, .value = value, .bits = bits});
}

// A flag that was set by branching: if only one input can have the value, its edge was taken.
uint32_t Conditions::through_phi(uint32_t chain, NodeId phi, uint64_t value, bool holds, int depth) {
  const Flow& flow = values_.kernel.flow;
  const uint32_t block = graph_[phi].block;
  const auto inputs = graph_.inputs(phi);
  size_t only = 0, candidates = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const KnownBits bits = values_.bits(inputs[i]);
    const bool excluded = inputs[i] && (holds ? !bits.may_be(value) : bits == KnownBits::constant(value));
    if (excluded || !values_.possible(flow.edges[flow.in(block)[i]])) continue;
    only = i;
    ++candidates;
  }
  if (candidates != 1 || flow.blocks[block].loop_header || !inputs[only]) return chain;
  const uint32_t common = block_chains_[flow.blocks[block].dominator];
  uint32_t link = edge_chains_[flow.in(block)[only]];
  for (int copied = 0; link != kNone && link != common && copied < 32; ++copied, link = conditions_[link].earlier) {
    chain = push(chain, conditions_[link]);
  }
  return assume(chain, inputs[only], value, holds, depth);
}

}  // namespace plumb::check
