#include "analysis/offsets/widenings.hpp"

#include <cmath>

namespace plumb::check {
namespace {

constexpr size_t kNodesSearched = 128;
constexpr int kMaxDepth = 6;

bool can_wrap(Op op) {
  return op == Op::kAdd || op == Op::kSub || op == Op::kMul || op == Op::kShiftLeft || op == Op::kPhi ||
         op == Op::kSelect;
}

double ceiling(const Values& values, NodeId id, int depth = 0) {
  const Node& node = values.kernel.graph[id];
  const auto of = [&](NodeId operand) { return ceiling(values, operand, depth + 1); };
  if (node.op == Op::kConstant) return static_cast<int32_t>(node.value);
  if (depth < kMaxDepth && node.op == Op::kAdd) return of(node.a) + of(node.b);
  if (depth < kMaxDepth && node.op == Op::kMul) return std::abs(of(node.a) * of(node.b));
  if (depth < kMaxDepth && node.op == Op::kShiftLeft) return of(node.a) * std::exp2(std::min(of(node.b), 32.0));
  const uint64_t maximum = values.bits(id).maximum();
  return maximum > INT32_MAX ? 0x1p32 : static_cast<double>(maximum);
}

class Search {
 public:
  explicit Search(const Values& values)
      : values_(values), graph_(values.kernel.graph), sass_(values.kernel.module.sass) {}

  std::vector<Widening> from(NodeId root) {
    follow(root);
    for (size_t next = 0; next < seen_.size(); ++next) visit(seen_[next]);  // NOLINT(modernize-loop-convert): it grows.
    std::vector<Widening> found;
    for (const auto& [value, widening] : found_) {
      if (can_wrap(graph_[value].op) && ceiling(values_, value) >= std::exp2(widening.limit_bits()))
        found.push_back(widening);
    }
    return found;
  }

 private:
  void follow(NodeId id) {
    if (id && seen_.size() < kNodesSearched && std::ranges::find(seen_, id) == seen_.end()) seen_.push_back(id);
  }

  void note(NodeId value, bool is_signed) {
    const Node& node = graph_[value];
    if (node.width != 32) return;
    // SASS also takes the sign of a narrower value by shifting it to the top.
    const bool to_top = node.op == Op::kShiftLeft && (graph_[node.b].value == 16 || graph_[node.b].value == 24);
    const Widening widening{value, is_signed, !sass_ || (is_signed && !to_top)};
    if (is_signed || !found_.contains(value)) found_[value] = widening;
  }

  // A node of 64 bits is a part of the address, one of 32 a part of its high word, and one of 1 a carry into that.
  void visit(NodeId id) {
    const Node& node = graph_[id];
    const bool by_constant = graph_.is_constant(node.b);
    switch (node.op) {
      case Op::kMul:
        // Beside a high word, the other factor is a low one.
        for (const NodeId factor : {node.a, node.b}) {
          if (node.width == 64 || by_constant || graph_[factor].op == Op::kShiftRightSigned) follow(factor);
        }
        return;
      case Op::kAdd:
      case Op::kSub:
      case Op::kOr:
      case Op::kPhi:
        return graph_.for_operands(id, [&](NodeId operand) { follow(operand); });
      case Op::kSelect:
        follow(node.b);
        return follow(node.c);
      case Op::kPack:
        return follow(node.b);
      case Op::kShiftLeft:
        return follow(node.a);
      case Op::kXor:
      case Op::kLessUnsigned:
        return follow(node.width == 1 && by_constant ? node.a : Graph::kAbsent);
      case Op::kResize:
      case Op::kSignExtend:
        return node.width == 64 && graph_[node.a].width > 1 ? note(node.a, node.op == Op::kSignExtend) : follow(node.a);
      case Op::kShiftRight:
      case Op::kShiftRightSigned:
        if (node.width == 64 && sass_ && graph_[node.b].value == 32) follow(node.a);
        if (node.width == 32 && by_constant) note(node.a, node.op == Op::kShiftRightSigned);
        return;
      default:
        return;
    }
  }

  const Values& values_;
  const Graph& graph_;
  bool sass_;
  std::vector<NodeId> seen_;
  std::map<NodeId, Widening> found_;
};

}  // namespace

std::vector<Widening> find_widenings(const Values& values, const Event& access) {
  return Search(values).from(!values.kernel.module.sass ? access.a : access.high ? access.high : access.b);
}

}  // namespace plumb::check
