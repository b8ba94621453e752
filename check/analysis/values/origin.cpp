#include "analysis/values/origin.hpp"

namespace plumb::check {
namespace {

constexpr int kMaxDepth = 400;
constexpr size_t kMaxNodes = 2000, kMaxBases = 4;

// The maths library's tables; and string literals and the like, whose names the compiler makes with a `$`.
bool is_compilers_table(std::string_view name) {
  const size_t number = name.find_last_not_of("0123456789");
  return name.starts_with("__cudart_") || name.starts_with("$str") || name.starts_with("__const_$") ||
         (number != std::string_view::npos && name[number] == '$');
}

}  // namespace

Origins::Trace Origins::trace_afresh(NodeId id) {
  provisional_.clear();
  return trace(id, 0);
}

Origin Origins::of(NodeId address) { return trace_afresh(address).origin; }

Origin Origins::of(const Event& access) {
  Origin origin = of(access.a);
  if (access.b && of(access.b).private_memory) origin.private_memory = true;
  return origin;
}

// An indexed load from the stack gives one of the values that were stored there, as in `tiles[stage][i]`.
bool Origins::stack_holds_private_pointers() {
  if (private_stack_) return *private_stack_;
  Origins stored(kernel_);
  stored.private_stack_ = false;
  bool some = false, only = true;
  for (size_t i = 0; i < kernel_.on_stack.size() && only; ++i) {
    const Trace value = stored.trace_afresh(kernel_.on_stack[i]);
    some = some || value.origin.private_memory;
    only = value.origin.private_memory || value.rank < kLoaded;
  }
  return private_stack_.emplace(some && only);
}

Origins::Trace Origins::trace(NodeId id, int depth) {
  if (const auto known = settled_.find(id); known != settled_.end()) return known->second;
  const auto [entry, added] = provisional_.try_emplace(id);
  if (added && (depth >= kMaxDepth || provisional_.size() >= kMaxNodes)) {
    entry->second = {kIndex};
  } else if (added) {
    const size_t uses = provisional_uses_;
    const Trace result = derive(id, depth + 1);
    return (uses == provisional_uses_ ? settled_ : provisional_)[id] = result;
  }
  ++provisional_uses_;
  return entry->second;
}

Origins::Trace Origins::derive(NodeId id, int depth) {
  const Node& node = graph_[id];
  if (const Symbol* symbol = kernel_.variable(id)) {
    return {kVariable, {symbol->space != Space::kGlobal || is_compilers_table(symbol->name), {id}}};
  }
  switch (node.op) {
    case Op::kConstant:
      return {};
    case Op::kArgument:
      return {node.points_to == kOtherMemory ? kPointer : kIndex, {false, {id}}};
    case Op::kLoad:
      if (node.width < (kernel_.module.sass ? 32 : 64)) return {kIndex, {false, {id}}};
      return {kLoaded, {node.points_to == kAnyStack && stack_holds_private_pointers(), {id}}};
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
      return trace(node.b, depth).rank == kVariable && !kernel_.variable(node.b) ? Trace{kIndex} : trace(node.a, depth);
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

Origins::Trace Origins::any_of(std::span<const NodeId> choices, int depth) {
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

}  // namespace plumb::check
