#include "analysis/values/values.hpp"

#include <map>

namespace plumb::check {
namespace {

// The start of the optimistic iteration: no value has arrived.
constexpr KnownBits kNothing{UINT64_MAX, UINT64_MAX};
constexpr int kSharedBaseBits = 10;
constexpr int kRevisionsBeforeWidening = 3, kMaxSweeps = 40;

}  // namespace

Values::Values(const Kernel& kernel, std::span<const Fact> facts)
    : kernel(kernel),
      facts(facts_by_field(facts)),
      reachable_(kernel.flow.blocks.size()),
      bits_(kernel.graph.size(), kNothing),
      revisions_(kernel.graph.size()),
      nominal_(kernel.graph.size()) {
  std::vector<NodeId> roots;
  for (const Event& event : kernel.events) roots.insert(roots.end(), {event.guard, event.a, event.b, event.c});
  for (const BlockValues& block : kernel.values) roots.insert(roots.end(), {block.condition, block.selector});
  needed_ = kernel.graph.slice(std::move(roots));
  lay_out_shared_memory();

  reachable_[0] = true;
  for (NodeId id = 0; id < kernel.values[0].first_node; ++id) bits_[id] = kernel.graph[id].bits;
  for (int sweeps = 1; sweep(sweeps > kMaxSweeps); ++sweeps) kernel.deadline.check();
  for (NodeId id = 1; id < kernel.graph.size(); ++id) {
    if (bits_[id] == kNothing) bits_[id] = kernel.graph[id].bits;
    if (needed_[id]) nominal_[id] = (first_value(id) & ~bits_[id].zero) | bits_[id].one;
  }
}

// ptxas places a kernel's shared variables in the order of their declarations, from a multiple of 1024, and
// dynamic memory after them at the largest alignment that the module declares for it.
void Values::lay_out_shared_memory() {
  std::map<uint32_t, const Symbol*> used;
  for (NodeId id = 1; id < kernel.graph.size(); ++id) {
    const Symbol* symbol = kernel.variable(id);
    if (symbol && symbol->space == Space::kShared && kernel.graph[id].index != kWindow)
      used[kernel.graph[id].index] = symbol;
  }
  const auto round_up = [](uint64_t size, uint64_t alignment) {
    return (size + alignment - 1) / alignment * alignment;
  };
  const bool predictable = !kernel.module.sass && kernel.function.kernel;
  const auto statics =
      std::count_if(used.begin(), used.end(), [](const auto& entry) { return !entry.second->dynamic; });
  uint64_t end = 0;
  for (const auto& [index, symbol] : used) {
    if (symbol->dynamic) continue;
    end = round_up(end, symbol->alignment);
    shared_[index] = {end, predictable && statics == 1};
    end += symbol->size;
  }
  for (const auto& [index, symbol] : used) {
    if (symbol->dynamic) shared_[index] = {round_up(end, kernel.module.dynamic_shared_alignment), predictable};
  }
}

bool Values::possible(const Edge& edge) const {
  if (!reachable_[edge.from]) return false;
  if (const NodeId selector = kernel.values[edge.from].selector; selector && edge.when == Edge::kAlways) {
    const auto arms = kernel.flow.out(edge.from);
    return bits_[selector].maximum() >= arms.size() || bits_[selector].may_be(&edge - arms.data());
  }
  return edge.when == Edge::kAlways || bits_[kernel.values[edge.from].condition].may_be(edge.when == Edge::kIfTaken);
}

KnownBits Values::evaluate(NodeId id) const {
  const Node& node = kernel.graph[id];
  if (is_arithmetic(node.op)) {
    const auto operand = [&](NodeId input) {
      return bits_[input] == kNothing ? kernel.graph[input].bits : bits_[input];
    };
    return transfer(node.op, node.width, kernel.graph[node.a].width, operand(node.a), operand(node.b), operand(node.c));
  }
  switch (node.op) {
    case Op::kPhi: {
      KnownBits joined = kNothing;
      const auto inputs = kernel.graph.inputs(id);
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i] && possible(kernel.flow.edges[kernel.flow.in(node.block)[i]]))
          joined = joined.join(bits_[inputs[i]]);
      }
      return joined == kNothing ? node.bits : joined;
    }
    case Op::kShuffle:
    case Op::kVoteAll:
    case Op::kVoteAny:
      return bits_[node.a] == kNothing ? node.bits : bits_[node.a];
    case Op::kArgument:
      return stated_bits(kernel, node, facts);
    case Op::kSymbol:
      if (const auto placed = shared_.find(node.index); placed != shared_.end() && placed->second.second) {
        return KnownBits::congruent(node.width, kSharedBaseBits, placed->second.first);
      }
      [[fallthrough]];
    default:
      return node.bits;
  }
}

// Returns whether a block became reachable or a loop's phi changed. All else follows from those.
bool Values::sweep(bool give_up) {
  const Flow& flow = kernel.flow;
  bool changed = false;
  for (uint32_t block = 0; block < flow.blocks.size(); ++block) {
    const BlockValues& made = kernel.values[block];
    const bool loop = flow.blocks[block].loop_header;
    for (const uint32_t edge : flow.in(block)) {
      if (made.live && !reachable_[block] && (give_up || possible(flow.edges[edge]))) {
        reachable_[block] = changed = true;
      }
    }
    // Nodes are shared between blocks, so those made in an unreachable block are evaluated too.
    for (NodeId id = made.first_node; id < made.end_node; ++id) {
      const bool phi = kernel.graph[id].op == Op::kPhi;
      if (!needed_[id] || (phi && !reachable_[block])) continue;
      KnownBits next = phi && give_up ? kernel.graph[id].bits : evaluate(id);
      if (phi && loop) {
        next = next.join(bits_[id]);
        if (next == bits_[id]) continue;
        // A counter would lose one bit in each sweep; keep only what it says of alignment.
        if (++revisions_[id] > kRevisionsBeforeWidening)
          next = KnownBits::congruent(kernel.graph[id].width, next.trailing_known(), next.one);
        changed = true;
      }
      bits_[id] = next;
    }
  }
  return changed;
}

uint64_t Values::first_value(NodeId id) const {
  const Graph& graph = kernel.graph;
  const Node& node = graph[id];
  if (node.op == Op::kSelect && !bits_[node.a].is_constant())
    return nominal_[graph.is_constant(node.b) ? node.c : node.b];
  if (is_arithmetic(node.op))
    return fold(node.op, node.width, graph[node.a].width, nominal_[node.a], nominal_[node.b], nominal_[node.c])
        .value_or(0);
  if (node.op == Op::kShuffle) return nominal_[node.a];
  if (node.op == Op::kPhi) {
    const auto inputs = graph.inputs(id);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] && inputs[i] < id && possible(kernel.flow.edges[kernel.flow.in(node.block)[i]]))
        return nominal_[inputs[i]];
    }
  }
  const auto placed = node.op == Op::kSymbol ? shared_.find(node.index) : shared_.end();
  return placed == shared_.end() ? 0 : placed->second.first;
}

}  // namespace plumb::check
