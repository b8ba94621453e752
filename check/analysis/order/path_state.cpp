#include "analysis/order/path_state.hpp"

#include <utility>

namespace plumb::check {
namespace {

constexpr size_t kMaxKnown = 64;
constexpr int kMaxDepth = 6, kEvaluationBudget = 96;
constexpr size_t kMaxTerms = 16;
constexpr uint64_t kMaxUnrolling = 64;

NodeId without_resizing(const Graph& graph, NodeId id) {
  while (graph[id].op == Op::kResize && graph[id].width >= 16) id = graph[id].a;
  return id;
}

bool is_small_test(const Graph& graph, NodeId id) {
  const Node& test = graph[id];
  return is_comparison(test.op) && graph.is_constant(test.b) && graph[test.b].value <= kMaxUnrolling;
}

bool is_remainder(const Graph& graph, NodeId id) {
  const Node &node = graph[id], &mask = graph[node.b];
  return node.op == Op::kAnd && mask.op == Op::kConstant && mask.value < kMaxUnrolling &&
         std::has_single_bit(mask.value + 1);
}

}  // namespace

std::array<NodeId, 2> subjects_of(const Graph& graph, NodeId fact) {
  if (!is_comparison(graph[fact].op)) return {fact, fact};
  const NodeId tested = graph[fact].a;
  const Node& node = graph[tested];
  const bool sum = graph[fact].op == Op::kLessUnsigned && (node.op == Op::kAdd || node.op == Op::kSub);
  if (!is_small_test(graph, fact) || !(sum || is_remainder(graph, tested))) return {tested, tested};
  return {node.a, graph.is_constant(node.b) ? node.a : node.b};
}

NodeId PathState::input_of(NodeId phi) const {
  const auto choice = std::ranges::lower_bound(chosen, std::pair{phi, Graph::kAbsent});
  return choice != chosen.end() && choice->first == phi ? choice->second : Graph::kAbsent;
}

void PathState::bind(NodeId id, KnownBits bits) {
  const auto at = std::lower_bound(known.begin(), known.end(), std::pair{id, KnownBits{}});
  if (at != known.end() && at->first == id) {
    at->second = bits;
    return;
  }
  known.emplace(at, id, bits);
  if (known.size() > kMaxKnown) known.erase(known.begin());
}

KnownBits PathLogic::evaluate(const PathState& state, NodeId id) const {
  int budget = kEvaluationBudget;
  return evaluate(state, id, budget);
}

KnownBits PathLogic::evaluate(const PathState& state, NodeId id, int& budget) const {
  const KnownBits always = values_.bits(id);
  if (always.is_constant() || (state.known.empty() && state.chosen.empty())) return always;
  const auto at = std::lower_bound(state.known.begin(), state.known.end(), std::pair{id, KnownBits{}});
  if (at != state.known.end() && at->first == id) return at->second;
  const Node& node = graph_[id];
  if (budget-- <= 0) return always;
  if (node.op == Op::kVoteAll || node.op == Op::kVoteAny) {
    // A vote on an mbarrier test fails with it; a thread's own value decides the other way round.
    const KnownBits own = evaluate(state, node.a, budget);
    const NodeId tested = graph_.negation_of(node.a) ? graph_.negation_of(node.a) : node.a;
    return own == KnownBits::constant(node.op == Op::kVoteAny) || graph_[tested].op == Op::kOpaque ? own : always;
  }
  if (node.op == Op::kPhi && node.width == 1 && state.input_of(id)) return evaluate(state, state.input_of(id), budget);
  if (!is_arithmetic(node.op)) return always;
  const KnownBits a = evaluate(state, node.a, budget), b = evaluate(state, node.b, budget);
  const KnownBits result = transfer(node.op, node.width, graph_[node.a].width, a, b, evaluate(state, node.c, budget));
  if (result.is_constant()) return result;
  if (is_comparison(node.op)) return compare(state, node, a, b);
  const Node* equality = node.width == 1 ? graph_.equality_behind(id) : nullptr;
  return equality ? compare(state, *equality, values_.bits(equality->a), graph_[equality->b].bits) : result;
}

// Decides a comparison by the ranges that earlier comparisons with constants have left.
KnownBits PathLogic::compare(const PathState& state, const Node& node, KnownBits a, KnownBits b) const {
  const int width = graph_[node.a].width;
  for (const Op order : {Op::kLessSigned, Op::kLessUnsigned}) {
    if (node.op != order && node.op != Op::kEqual) continue;
    const uint64_t flip = order == Op::kLessSigned ? uint64_t{1} << (width - 1) : 0;
    const auto range = [&](NodeId id, KnownBits bits) {
      if (bits.is_constant()) return std::pair{bits.one ^ flip, bits.one ^ flip};
      std::pair<uint64_t, uint64_t> bounds{0, low_mask(width)};
      for (const auto& [other, outcome] : state.known) {
        const bool holds = outcome.one != 0;
        const Node& test = graph_[other];
        if (test.a != id || !graph_.is_constant(test.b)) continue;
        const uint64_t limit = graph_[test.b].value ^ flip;
        if (test.op == order && holds) bounds.second = std::min(bounds.second, limit - 1);
        if (test.op == order && !holds) bounds.first = std::max(bounds.first, limit);
        if (test.op == Op::kEqual && !holds && bounds.first == limit) ++bounds.first;
      }
      return bounds;
    };
    const auto [a_low, a_high] = range(node.a, a);
    const auto [b_low, b_high] = range(node.b, b);
    if (a_high < b_low) return KnownBits::constant(node.op == order);
    if (node.op == order ? a_low >= b_high : a_low > b_high) return KnownBits::constant(0);
  }
  if (node.op == Op::kEqual && b == KnownBits::constant(0) && has_remainder(state, node.a))
    return KnownBits::constant(0);
  return state.chosen.empty() ? KnownBits::unknown(1) : compare_by_name(state, node);
}

// Whether `count & mask` is not 0. An unrolled loop skips its body if the count is small, and its remainder if those
// bits are 0. Trying each small count shows that it does not skip both.
bool PathLogic::has_remainder(const PathState& state, NodeId masked) const {
  masked = without_resizing(graph_, masked);
  if (!is_remainder(graph_, masked)) return false;
  const NodeId count = without_resizing(graph_, graph_[masked].a);
  return std::ranges::any_of(state.known, [&](const auto& bound) {
    const Node& test = graph_[bound.first];
    if (test.op == Op::kEqual || !bound.second.one || !is_small_test(graph_, bound.first)) return false;
    const std::optional<uint64_t> ahead = difference(state, count, test.a);
    const auto is_possible = [&](KnownBits value) {
      PathState trial;
      trial.bind(test.a, value);
      if (ahead && value.is_constant()) trial.bind(count, (value.one + *ahead) & low_mask(graph_[count].width));
      const auto holds = [&](const auto& fact) { return evaluate(trial, fact.first).may_be(fact.second.one); };
      return evaluate(trial, masked).may_be(0) && std::ranges::all_of(state.known, [&](const auto& fact) {
               return !is_comparison(graph_[fact.first].op) || holds(fact);
             });
    };
    for (uint64_t value = 0; value < graph_[test.b].value; ++value) {
      if (is_possible(KnownBits::constant(value))) return false;
    }
    const int width = graph_[test.a].width;
    return test.op == Op::kLessUnsigned || !is_possible({~low_mask(width), uint64_t{1} << (width - 1)});
  });
}

// a - b, if all else cancels, as it does for `tile == first` on the first trip of `for (tile = first; ...)`.
std::optional<uint64_t> PathLogic::difference(const PathState& state, NodeId a, NodeId b) const {
  if (graph_[a].width != graph_[b].width) return std::nullopt;
  using Term = std::pair<NodeId, uint64_t>;
  std::array<Term, kMaxTerms> terms{{{a, 1}, {b, UINT64_MAX}}};
  const uint64_t mask = low_mask(graph_[a].width);
  uint64_t constant = 0;
  // Operands come before their users, so the latest term can cancel with nothing that is still to be taken apart.
  for (size_t count = 2; count < kMaxTerms - 1;) {
    const NodeId id = std::max_element(terms.begin(), terms.begin() + count)->first;
    if (id == Graph::kAbsent) return constant & mask;
    uint64_t factor = 0;
    for (Term& term : std::span(terms).first(count)) {
      if (term.first == id) factor += std::exchange(term, {}).second;
    }
    const Node& node = graph_[id];
    if ((factor & mask) == 0 || node.op == Op::kConstant) {
      constant += factor * node.value;
    } else if (const NodeId input = state.input_of(id)) {
      terms[count++] = {input, factor};
    } else if (node.op == Op::kAdd || node.op == Op::kSub) {
      terms[count++] = {node.a, factor};
      terms[count++] = {node.b, node.op == Op::kAdd ? factor : -factor};
    } else if (node.op == Op::kXor && graph_[node.b].bits == KnownBits::constant(mask)) {
      terms[count++] = {node.a, -factor};
      constant -= factor;
    } else {
      break;
    }
  }
  return std::nullopt;
}

KnownBits PathLogic::compare_by_name(const PathState& state, const Node& node) const {
  const std::optional<uint64_t> apart = difference(state, node.a, node.b);
  if (apart && (node.op == Op::kEqual || apart == 0)) return KnownBits::constant(node.op == Op::kEqual && apart == 0);
  for (const auto& [other, outcome] : state.known) {
    const Node& test = graph_[other];
    if (test.op == node.op && test.b == node.b && difference(state, test.a, node.a) == 0) return outcome;
  }
  return KnownBits::unknown(1);
}

ThreadSet PathLogic::threads_where(const PathState& state, NodeId predicate, bool value, int depth) const {
  if (!evaluate(state, predicate).may_be(value)) return {};
  if (threads_.decides(predicate)) return state.threads & threads_.where(predicate, value);
  const Node& node = graph_[predicate];
  if (!node.per_thread || depth++ == kMaxDepth) return state.threads;
  const auto where = [&](NodeId operand, bool wanted) { return threads_where(state, operand, wanted, depth); };
  if (const NodeId positive = graph_.negation_of(predicate)) return where(positive, !value);
  if (node.op == Op::kSelect)
    return (where(node.a, true) & where(node.b, value)) | (where(node.a, false) & where(node.c, value));
  if (node.op != Op::kAnd && node.op != Op::kOr) return state.threads;
  return value == (node.op == Op::kAnd) ? where(node.a, value) & where(node.b, value)
                                        : where(node.a, value) | where(node.b, value);
}

bool PathLogic::assume(PathState& state, NodeId predicate, bool value) const {
  state.threads = threads_where(state, predicate, value);
  if (state.threads.none()) return false;
  record(state, predicate, value, 0);
  return true;
}

void PathLogic::record(PathState& state, NodeId predicate, bool value, int depth) const {
  if (const NodeId positive = graph_.negation_of(predicate)) return record(state, positive, !value, depth);
  // The set of threads says it already.
  if (threads_.decides(predicate) && (state.threads & threads_.where(predicate, !value)).none()) return;
  if (depth++ == kMaxDepth || evaluate(state, predicate).is_constant()) return;
  const Node& node = graph_[predicate];
  if (node.op == Op::kAnd || node.op == Op::kOr) {
    const bool both = value == (node.op == Op::kAnd);
    if (both || threads_where(state, node.b, value).none()) record(state, node.a, value, depth);
    if (both || threads_where(state, node.a, value).none()) record(state, node.b, value, depth);
  }
  if (const NodeId input = state.input_of(predicate)) record(state, input, value, depth);
  const Node* equality = node.op == Op::kEqual ? &node : graph_.equality_behind(predicate);
  if (equality && value && graph_.is_constant(equality->b)) state.bind(equality->a, graph_[equality->b].value);
  state.bind(predicate, value);
}

}  // namespace plumb::check
