#include "analysis/values/linear.hpp"

#include <map>

namespace plumb::check {

bool Linear::add(NodeId atom, uint32_t factor) {
  Term *const end = storage.data() + count, *at = storage.data();
  while (at != end && at->atom < atom) ++at;
  if (at != end && at->atom == atom) {
    at->factor += factor;
    if (at->factor == 0) count = std::copy(at + 1, end, at) - storage.data();
  } else if (factor != 0) {
    if (count == kCapacity) return false;
    ++count;
    std::copy_backward(at, end, end + 1);
    *at = {atom, factor};
  }
  return true;
}

bool Linear::add(const Linear& other, uint32_t factor) {
  constant += other.constant * factor;
  return std::ranges::all_of(other.terms(), [&](Term term) { return add(term.atom, term.factor * factor); });
}

void Linear::reduce(int bits) {
  const auto mask = static_cast<uint32_t>(low_mask(bits));
  constant &= mask;
  uint32_t kept = 0;
  for (const Term term : terms()) {
    if (term.factor & mask) storage[kept++] = {term.atom, term.factor & mask};
  }
  count = kept;
}

LinearForms::LinearForms(const Values& values)
    : values_(values), graph_(values.kernel.graph), index_(graph_.size(), kNone) {
  std::map<std::pair<uint32_t, uint64_t>, NodeId> words;
  std::vector<NodeId> narrow;
  for (NodeId id = 1; id < graph_.size(); ++id) {
    if (const Node& node = graph_[id]; node.op == Op::kArgument && values.needed(id)) {
      if (node.width == 32) words[{node.index, node.value}] = id;
      if (node.width < 32) narrow.push_back(id);
    }
    if (!values.needed(id) || !is_arithmetic(graph_[id].op)) continue;
    if (const auto form = combine(graph_[id])) {
      index_[id] = forms_.size();
      forms_.push_back(*form);
    }
  }
  for (const NodeId id : narrow) {
    if (const auto word = words.find({graph_[id].index, graph_[id].value}); word != words.end())
      wider_[id] = word->second;
  }
}

Linear LinearForms::of(NodeId id) const {
  if (index_[id] != kNone) return forms_[index_[id]];
  if (graph_.is_constant(id)) return {static_cast<uint32_t>(graph_[id].value)};
  return {0, 1, {{{id, 1}}}};
}

std::optional<Linear> LinearForms::combine(const Node& node) const {
  if (node.width < 16 || graph_[node.a].width < 16) return std::nullopt;
  const bool by_constant = graph_.is_constant(node.b);
  const uint64_t constant = graph_[node.b].value;
  const auto sum = [&](uint32_t first, uint32_t second) -> std::optional<Linear> {
    Linear form;
    if (form.add(of(node.a), first) && (second == 0 || form.add(of(node.b), second))) return form;
    return std::nullopt;
  };
  switch (node.op) {
    case Op::kOr:
    case Op::kXor:
      if (node.op == Op::kXor && by_constant && constant == low_mask(node.width)) return sum(UINT32_MAX, 1);
      if (values_.bits(node.a).maximum() & values_.bits(node.b).maximum()) return std::nullopt;
      [[fallthrough]];
    case Op::kAdd:
      return sum(1, 1);
    case Op::kSub:
      return sum(1, UINT32_MAX);
    case Op::kMul:
      return by_constant ? sum(constant, 0) : std::nullopt;
    case Op::kShiftLeft:
      return by_constant ? sum(constant < 32 ? 1U << constant : 0, 0) : std::nullopt;
    case Op::kPack:
      return sum(1, node.width == 32 ? 1U << 16 : 0);
    case Op::kResize:
    case Op::kSignExtend:
      return sum(1, 0);
    default:
      return std::nullopt;
  }
}

Linear LinearForms::modulo(NodeId id, int bits) const {
  Linear sum;
  int budget = 64;
  bool fits = true;
  expand(sum, id, 1, bits, budget, fits);
  if (!fits) sum = of(id);
  sum.reduce(bits);
  return sum;
}

void LinearForms::expand(Linear& sum, NodeId id, uint32_t factor, int bits, int& budget, bool& fits) const {
  const Linear form = of(id);
  sum.constant += factor * form.constant;
  for (const Term term : form.terms()) {
    const uint32_t weight = factor * term.factor;
    const int wanted = bits - std::countr_zero(weight);
    if (wanted <= 0) continue;
    const auto known = [&](NodeId value) { return values_.bits(value).trailing_known() >= wanted; };
    const auto all = [&](uint64_t mask) { return std::countr_one(mask) >= wanted; };
    if (known(term.atom)) {
      sum.constant += weight * values_.bits(term.atom).one;
      continue;
    }
    const Node& node = graph_[term.atom];
    const KnownBits a = values_.bits(node.a), b = values_.bits(node.b);
    const auto follow = [&](NodeId operand, uint64_t times = 1) {
      expand(sum, operand, weight * times, bits, budget, fits);
    };
    const Op op = budget-- > 0 && node.width >= wanted ? node.op : Op::kOpaque;
    const bool right_shift = op == Op::kShiftRight || op == Op::kShiftRightSigned;

    if (op == Op::kAdd || op == Op::kSub || ((op == Op::kOr || op == Op::kXor) && all(a.zero | b.zero))) {
      follow(node.a);
      follow(node.b, op == Op::kSub ? UINT64_MAX : 1);
    } else if (op == Op::kAnd && (all(b.one | a.zero) || all(a.one | b.zero))) {
      follow(all(b.one | a.zero) ? node.a : node.b);
    } else if (op == Op::kMul && (known(node.a) || known(node.b))) {
      known(node.b) ? follow(node.a, b.one) : follow(node.b, a.one);
    } else if (op == Op::kShiftLeft && b.is_constant() && b.one < 32) {
      follow(node.a, uint64_t{1} << b.one);
    } else if (op == Op::kArgument && node.width < 32 && wider_.contains(term.atom)) {
      follow(wider_.at(term.atom));
    } else if (op == Op::kSelect && a.is_constant()) {
      follow(a.one ? node.b : node.c);
    } else if (((op == Op::kResize || op == Op::kSignExtend || op == Op::kPack) && graph_[node.a].width >= wanted) ||
               ((op == Op::kRemUnsigned || op == Op::kRemSigned) && b.one != 0 && all(b.zero))) {
      follow(node.a);
    } else if (right_shift && b.is_constant() && node.width >= 16 &&
               b.one <= static_cast<uint64_t>(std::min(a.trailing_known(), std::countr_zero(weight)))) {
      // The factor puts back what the shift took away, but for low bits that are known.
      sum.constant -= (weight >> b.one) * (a.one & low_mask(static_cast<int>(b.one)));
      expand(sum, node.a, weight >> b.one, bits, budget, fits);
    } else {
      fits = sum.add(term.atom, weight) && fits;
    }
  }
}

}  // namespace plumb::check
