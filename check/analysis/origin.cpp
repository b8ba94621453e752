#include "analysis/origin.hpp"

namespace plumb::check {
namespace {

// How surely a value is the pointer in a sum, from least to most.
enum Rank : uint8_t { kNeutral, kIndex, kLoaded, kPointer, kVariable };

struct Trace {
  Rank rank = kNeutral;  // kNeutral: a null pointer, or a phi on its way round a loop
  Origin origin;
};

class Tracer {
 public:
  explicit Tracer(const Kernel& kernel) : kernel_(kernel), graph_(kernel.graph) {}

  Trace trace(NodeId id, int depth) {
    if (const auto [entry, added] = traced_.try_emplace(id); !added) return entry->second;
    const Trace result = depth < kMaxDepth && traced_.size() < kMaxNodes ? derive(id, depth + 1) : Trace{kIndex};
    return traced_[id] = result;
  }

 private:
  static constexpr int kMaxDepth = 400;
  static constexpr size_t kMaxNodes = 2000, kMaxBases = 4;

  Trace derive(NodeId id, int depth) {
    const Node& node = graph_[id];
    if (const Symbol* symbol = kernel_.variable(id)) {
      return {kVariable, {symbol->space != Space::kGlobal || symbol->name.starts_with("__cudart_"), {id}}};
    }
    switch (node.op) {
      case Op::kConstant:
        return {};
      case Op::kArgument:
        return {node.points_to == kOtherMemory ? kPointer : kIndex, {false, {id}}};
      case Op::kLoad:
        return {node.width >= (kernel_.module.sass ? 32 : 64) ? kLoaded : kIndex, {false, {id}}};
      case Op::kSelect:
        return any_of(std::array{node.b, node.c}, depth);
      case Op::kPhi:
        return any_of(graph_.inputs(id), depth);
      case Op::kAdd:
      case Op::kOr:
      case Op::kXor:
      case Op::kAnd:
      case Op::kPack: {
        if (node.op == Op::kAnd && node.bits.maximum() < 65536) return {kIndex};
        const Trace a = trace(node.a, depth), b = trace(node.b, depth);
        // In a loop, the pointer is the side that is still being traced.
        if ((a.rank == kNeutral && !graph_.is_constant(node.a) && b.rank <= kLoaded) ||
            (b.rank == kNeutral && !graph_.is_constant(node.b) && a.rank <= kLoaded)) {
          return {};
        }
        return b.rank > a.rank ? b : a;
      }
      case Op::kSub:
        return trace(node.b, depth).rank == kVariable && !kernel_.variable(node.b) ? Trace{kIndex}
                                                                                   : trace(node.a, depth);
      case Op::kShiftRight:  // The high word of a pair.
        return node.width == 64 && graph_.is_constant(node.b) && graph_[node.b].value == 32 ? trace(node.a, depth)
                                                                                            : Trace{kIndex};
      case Op::kResize:
      case Op::kShuffle:
        return trace(node.a, depth);
      default:
        return {kIndex};
    }
  }

  Trace any_of(std::span<const NodeId> choices, int depth) {
    Trace result{kNeutral, {true}};
    for (const NodeId choice : choices) {
      const Trace one = choice ? trace(choice, depth) : Trace{};
      if (one.rank == kNeutral) continue;
      result.rank = std::max(result.rank, one.rank);
      result.origin.private_memory = result.origin.private_memory && one.origin.private_memory;
      auto& bases = result.origin.bases;
      for (const NodeId base : one.origin.bases) {
        if (bases.size() < kMaxBases && std::ranges::find(bases, base) == bases.end()) bases.push_back(base);
      }
    }
    if (result.rank != kNeutral) return result;
    // A counter starts from a constant; anything else is part of a loop that is still being traced.
    return std::ranges::any_of(choices, [&](NodeId choice) { return graph_.is_constant(choice); }) ? Trace{kIndex}
                                                                                                   : Trace{};
  }

  const Kernel& kernel_;
  const Graph& graph_;
  std::unordered_map<NodeId, Trace> traced_;
};

}  // namespace

Origin origin_of(const Kernel& kernel, NodeId address) { return Tracer(kernel).trace(address, 0).origin; }

Origin origin_of(const Kernel& kernel, const Event& access) {
  Origin origin = origin_of(kernel, access.a);
  if (access.b && origin_of(kernel, access.b).private_memory) origin.private_memory = true;
  return origin;
}

}  // namespace plumb::check
