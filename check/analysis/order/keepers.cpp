// Whether the threads that a barrier waits for are there: they may have exited, or the block may be too small.
#include "analysis/order/order.hpp"

namespace plumb::check {
namespace {

constexpr size_t kConditionsSearched = 64, kPartsSearched = 8;
constexpr int kMaxDepth = 8;

}  // namespace

// Those of the keepers that cannot exit unordered while others come to the barrier.
ThreadSet Order::staying(uint32_t barrier, const ThreadSet& keepers) {
  if ((keepers & early_.leaving()).none()) return keepers;
  if (!conditions_) conditions_.emplace(values_);
  if (!dependence_) dependence_.emplace(values_);
  const Event& event = kernel_.events[barrier];
  const bool in_warp = event.is(Sync::kWarpSync);
  const bool first = in_warp ? keepers.first() % kWarpSize == 0 : keepers.has(0);
  const std::vector<Condition> passed = conditions_->nearest(conditions_->at(event), kConditionsSearched);
  // Whether no thread comes to the barrier if a keeper takes the branch that way.
  const auto takes_all = [&](NodeId condition, bool value) {
    if (!condition) return false;
    for (const Condition& part : conditions_->nearest(conditions_->assume(kNone, condition, value), kPartsSearched)) {
      const auto clashes = [&](const Condition& other) { return other.node == part.node && other.value != part.value; };
      if (kernel_.graph[part.node].width == 1 && std::ranges::any_of(passed, clashes) &&
          leaves_with_the_rest(part.node, part.value, first, in_warp))
        return true;
    }
    return false;
  };

  ThreadSet gone;
  std::unordered_map<uint32_t, ThreadSet> astray{{0, keepers}};
  for (std::set<uint32_t> pending{0}; !pending.empty() && !gone.covers(keepers);) {
    const uint32_t block = pending.extract(pending.begin()).value();
    const ThreadSet here = astray[block];
    const NodeId condition = kernel_.values[block].condition;
    if (early_.leaving(block).any() && !takes_all(condition, true)) gone |= here & early_.leaving(block);
    for (const Edge& edge : kernel_.flow.out(block)) {
      const ThreadSet going = here & early_.phases().crossing(edge);
      if (astray[edge.to].covers(going) ||
          (edge.when != Edge::kAlways && takes_all(condition, edge.when == Edge::kIfTaken)))
        continue;
      astray[edge.to] |= going;
      pending.insert(edge.to);
    }
  }
  return keepers - gone;
}

// Whether the condition has that value for every thread if it has for a keeper. It does if it is the same for all, or
// if it is a bound on an index and the keeper is the first thread.
bool Order::leaves_with_the_rest(NodeId condition, bool value, bool first, bool in_warp, int depth) const {
  const Graph& graph = kernel_.graph;
  const auto is_common = [&](NodeId id) {
    return !dependence_->has(id, Dependence::kThread) || (in_warp && graph[id].lane_bits == 0);
  };
  if (is_common(condition)) return true;
  if (!first || depth == kMaxDepth || dependence_->has(condition, Dependence::kLoadedApart)) return false;
  const Node& node = graph[condition];
  const auto so_does = [&](NodeId part, bool wanted) {
    return leaves_with_the_rest(part, wanted, first, in_warp, depth + 1);
  };
  if (const NodeId positive = graph.negation_of(condition)) return so_does(positive, !value);
  if (node.op == Op::kAnd || node.op == Op::kOr) return so_does(node.a, value) && so_does(node.b, value);
  if (node.op == Op::kSelect) return so_does(node.b, value) && so_does(node.c, value);  // Two words in turn.
  return (node.op == Op::kLessSigned || node.op == Op::kLessUnsigned) && is_common(value ? node.a : node.b);
}

// Every block has a first warp. Launch bounds give the length of its first row, and no more rows.
void Order::note_reliance(uint32_t barrier, const ThreadSet& keepers) {
  doubts_.erase(barrier);
  const BlockShape& block = kernel_.block_shape;
  if (keepers.none() || block.size[0]) return;
  // The samples of one row stand for a thread that is picked by the block's size.
  const ThreadSet certain = ThreadSet::range(0, block.bounded ? kRowThreads : kWarpSize);
  const bool picked_by_size = keepers.count_in_first_row() == 0 &&
                              keepers.first() < kRowThreads * 2 + kSampleThreads / 2 &&
                              keepers.first() >= kRowThreads * 2;
  if ((keepers & certain).none() && !picked_by_size) doubts_[barrier] = keepers.first();
}

std::optional<Order::Doubt> Order::doubt() const {
  for (const auto& [barrier, thread] : doubts_) {
    if (!early_.released(barrier).covers(early_.at(barrier))) return Doubt{barrier, thread};
  }
  return std::nullopt;
}

}  // namespace plumb::check
