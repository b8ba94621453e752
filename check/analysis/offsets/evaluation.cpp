#include "analysis/offsets/evaluation.hpp"

#include <utility>

namespace plumb::check {
namespace {

using Number = Evaluation::Number;

constexpr size_t kDeepestNest = 8;
constexpr int kMaxStepDepth = 8;
constexpr uint64_t kSampleWord = 0x1000;

Number plain(uint64_t bits) { return {true, bits, static_cast<int32_t>(bits)}; }

int64_t saturated(__int128_t value) { return std::clamp<__int128_t>(value, INT64_MIN / 2, INT64_MAX / 2); }

bool fits(const Number& number) { return number.exact >= INT32_MIN && number.exact <= UINT32_MAX; }

Number apply(Op op, int width, int from, const Number& a, const Number& b) {
  const std::optional<uint64_t> bits = a.known && b.known ? fold(op, width, from, a.bits, b.bits, 0) : std::nullopt;
  if (!bits) return {};
  Number result = plain(*bits);
  if (width != 32) return result;
  const __int128_t first = a.exact;
  if (op == Op::kAdd || op == Op::kSub) result.exact = saturated(op == Op::kAdd ? first + b.exact : first - b.exact);
  if (op == Op::kMul) result.exact = saturated(first * b.exact);
  if (op == Op::kShiftLeft && b.bits < 32) result.exact = saturated(first * (int64_t{1} << b.bits));
  // The operands tell whether the top bit is a sign. One that has wrapped and is then masked is a hash.
  if (fits(a) && fits(b) && (op == Op::kAnd || op == Op::kOr || op == Op::kXor))
    result.exact = op == Op::kAnd ? a.exact & b.exact : op == Op::kOr ? a.exact | b.exact : a.exact ^ b.exact;
  return result;
}

}  // namespace

Evaluation::Evaluation(const Values& values, const Loops& loops, const Event& access,
                       const std::array<uint32_t, 3>& block_size)
    : values_(values),
      kernel_(values.kernel),
      graph_(kernel_.graph),
      loops_(loops),
      access_(access),
      block_size_(block_size),
      numbers_(graph_.size()),
      reached_(kernel_.flow.blocks.size()) {
  for (uint32_t block = access.block; block != kNone && around.size() < kDeepestNest; block = loops.around[block]) {
    if (kernel_.flow.blocks[block].loop_header) around.insert(around.begin(), block);
  }
  numbers_[Graph::kAbsent] = plain(0);
  select_code();
}

void Evaluation::select_code() {
  std::vector<NodeId> roots{access_.a, access_.b, access_.high, access_.guard};
  for (std::vector<uint32_t> pending{access_.block}; !pending.empty();) {
    const uint32_t block = pending.back();
    pending.pop_back();
    if (!code_.try_emplace(block).second) continue;
    roots.push_back(kernel_.values[block].condition);
    for (const uint32_t number : kernel_.flow.in(block)) {
      const Edge& edge = kernel_.flow.edges[number];
      if (!edge.retreats() || std::ranges::count(around, block)) pending.push_back(edge.from);
    }
  }
  const std::vector<bool> used = graph_.slice(std::move(roots));
  for (NodeId id = 1; id < graph_.size(); ++id) {
    if (const auto code = used[id] ? code_.find(graph_[id].block) : code_.end(); code != code_.end())
      code->second.push_back(id);
  }
  steps += graph_.size() + code_.size();
}

bool Evaluation::is_open(const Edge& edge) const {
  const Number& condition = numbers_[kernel_.values[edge.from].condition];
  return reached_[edge.from] &&
         (edge.when == Edge::kAlways || !condition.known || (condition.bits != 0) == (edge.when == Edge::kIfTaken));
}

void Evaluation::run(const Point& point) {
  for (const auto& [block, nodes] : code_) {
    const auto leads_here = [&](uint32_t edge) {
      return !kernel_.flow.edges[edge].retreats() && is_open(kernel_.flow.edges[edge]);
    };
    reached_[block] =
        values_.reachable(block) && (block == 0 || std::ranges::any_of(kernel_.flow.in(block), leads_here));
    for (const NodeId id : nodes) numbers_[id] = compute(id, point);
    steps += 1 + nodes.size();
  }
}

// Whether the trip before this one leads to it.
bool Evaluation::goes_round(size_t depth, Point point) {
  const Flow& flow = kernel_.flow;
  const uint32_t before = point.trips[depth] - 1;
  std::fill(point.trips.begin() + depth, point.trips.end(), 0);
  return std::ranges::any_of(flow.in(around[depth]), [&](uint32_t number) {
    const Edge& edge = flow.edges[number];
    if (!edge.retreats()) return false;
    // A loop that ends when two values meet has ended if they have crossed.
    const NodeId condition = kernel_.values[edge.from].condition, positive = graph_.negation_of(condition);
    const Node& test = graph_[positive ? positive : condition];
    const auto side_on = [&](uint32_t trip) {
      point.trips[depth] = trip;
      run(point);
      return test.op == Op::kEqual && numbers_[test.a].exact < numbers_[test.b].exact;
    };
    const bool at_first = test.op == Op::kEqual && side_on(0);
    return side_on(before) == at_first && is_open(edge);
  });
}

bool Evaluation::reaches(const Point& point) {
  for (size_t depth = 0; depth < around.size(); ++depth) {
    if (point.trips[depth] > 0 && !goes_round(depth, point)) return false;
  }
  run(point);
  const Number& guard = numbers_[access_.guard];
  return reached_[access_.block] && (!access_.guard || !guard.known || guard.bits);
}

bool Evaluation::reaches_within_caps(const Point& point) {
  capping_ = true;
  const bool reached = reaches(point);
  capping_ = false;
  return reached;
}

std::optional<uint64_t> Evaluation::address_at(const Point& point) {
  sampling_ = true;
  run(point);
  sampling_ = false;
  const Number &low = numbers_[access_.a], &high = numbers_[access_.high ? access_.high : access_.b];
  return low.known && high.known ? std::optional(low.bits | high.bits << 32) : std::nullopt;
}

Number Evaluation::compute(NodeId id, const Point& point) const {
  const Node& node = graph_[id];
  const Number &a = numbers_[node.a], &b = numbers_[node.b];
  if (node.op == Op::kPhi) return merge(id, point);
  if (node.op == Op::kSelect) return a.known ? numbers_[a.bits ? node.b : node.c] : Number{};
  if (!is_arithmetic(node.op)) return leaf(id, point);
  // One operand may settle a condition.
  for (const Number& one : {a, b}) {
    if (node.width == 1 && one.known && node.op == (one.bits ? Op::kOr : Op::kAnd)) return one;
  }
  if (capping_ && (node.op == Op::kLessSigned || node.op == Op::kLessUnsigned))
    return apply(node.op, node.width, graph_[node.a].width, at_cap(node.a), at_cap(node.b));
  return apply(node.op, node.width, graph_[node.a].width, a, b);
}

// The least of a known and an unknown value is at most the known one.
Number Evaluation::at_cap(NodeId id) const {
  const Node &node = graph_[id], &test = graph_[node.a];
  const bool least = node.op == Op::kSelect && (test.op == Op::kLessSigned || test.op == Op::kLessUnsigned) &&
                     test.a == node.b && test.b == node.c;
  return numbers_[numbers_[id].known || !least ? id : numbers_[node.b].known ? node.b : node.c];
}

Number Evaluation::leaf(NodeId id, const Point& point) const {
  const Node& node = graph_[id];
  const uint32_t index = node.index;
  if (node.op == Op::kConstant) return plain(node.value);
  if (node.op == Op::kSymbol && index <= kThreadZ) return plain(point.thread[index]);
  if (node.op == Op::kSymbol && index == kLane) return plain((point.thread[0] + point.thread[1] * block_size_[0]) % 32);
  if (node.op == Op::kSymbol && index >= kBlockSizeX && index <= kBlockSizeZ)
    return plain(block_size_[index - kBlockSizeX]);
  if (node.op == Op::kSymbol && index >= kBlockX && index <= kBlockZ) return plain(point.block[index - kBlockX]);
  if (node.op == Op::kSymbol && index >= kGridSizeX && index <= kGridSizeZ && kernel_.launch.grid[0])
    return plain(kernel_.launch.grid[index - kGridSizeX]);
  if (node.op == Op::kShuffle && graph_[node.a].lane_bits == 0) return numbers_[node.a];
  if (node.op != Op::kArgument)
    return sampling_ && (node.op == Op::kLoad || kernel_.variable(id)) ? plain(kSampleWord) : Number{};

  const KnownBits stated = stated_bits(kernel_, node, values_.facts);
  const Fact* fact = fact_about(node, values_.facts);
  // The fact says whether the bits are those of a negative number.
  if (stated.is_constant())
    return {true, stated.one,
            fact && fact->value == stated.one ? static_cast<int64_t>(stated.one) : plain(stated.one).exact};
  const bool high_word = node.value == 4 && kernel_.function.parameters[index].size == 8;
  const auto limit = kernel_.launch.limits.find({index, high_word ? 0 : node.value});
  if (limit == kernel_.launch.limits.end())
    return sampling_ ? plain(((kSampleWord & ~stated.zero) | stated.one)) : Number{};
  uint64_t greatest = high_word ? limit->second >> 32 : limit->second;
  greatest = (greatest - ((greatest - stated.one) & low_mask(stated.trailing_known()))) & low_mask(node.width);
  return {true, greatest, static_cast<int64_t>(greatest)};
}

// What a trip adds to the phi, if `next` is the phi plus values that the loop does not change.
Number Evaluation::step_of(NodeId phi, NodeId next, int depth) const {
  const Node& node = graph_[next];
  if (next == phi) return plain(0);
  if (depth == kMaxStepDepth || (node.op != Op::kAdd && node.op != Op::kSub)) return {};
  const auto is_fixed = [&](NodeId id) { return !loops_.contains(graph_[phi].block, graph_[id].block); };
  const bool swapped = node.op == Op::kAdd && is_fixed(node.a);
  const NodeId rest = swapped ? node.b : node.a, added = swapped ? node.a : node.b;
  return is_fixed(added) ? apply(node.op, node.width, node.width, step_of(phi, rest, depth + 1), numbers_[added])
                         : Number{};
}

Number Evaluation::merge(NodeId phi, const Point& point) const {
  const Node& node = graph_[phi];
  const auto inputs = graph_.inputs(phi);
  std::optional<Number> first;
  NodeId next = Graph::kAbsent;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Edge& edge = kernel_.flow.edges[kernel_.flow.in(node.block)[i]];
    if (edge.retreats()) {
      next = !next || next == inputs[i] ? inputs[i] : kNone;
    } else if (inputs[i] && is_open(edge)) {
      const Number& input = numbers_[inputs[i]];
      if (!input.known || (first && (first->bits != input.bits || first->exact != input.exact))) return {};
      first = input;
    }
  }
  if (!first || !kernel_.flow.blocks[node.block].loop_header) return first.value_or(Number{});
  const auto loop = std::ranges::find(around, node.block);
  if (loop == around.end()) return {};
  const uint32_t trip = point.trips[loop - around.begin()];
  if (trip == 0) return *first;
  const Number step = next == kNone ? Number{} : step_of(phi, next);
  return apply(Op::kAdd, node.width, node.width, *first, apply(Op::kMul, node.width, node.width, step, plain(trip)));
}

}  // namespace plumb::check
