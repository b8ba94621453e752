#include "analysis/alignment/prover.hpp"

#include <tuple>
#include <unordered_set>

namespace plumb::check {
namespace {

constexpr int kPlainBudget = 2000, kConditionalBudget = 300, kMaxDepth = 12;
constexpr size_t kMaxNeeds = 64, kSiteConditions = 48, kEdgeConditions = 8;

uint32_t low(uint64_t value, int bits) { return value & low_mask(bits); }

// Newton's iteration doubles the number of right bits.
uint32_t inverse(uint32_t odd) {
  uint32_t result = odd;
  for (int i = 0; i < 4; ++i) result *= 2 - odd * result;
  return result;
}

// False if it conflicts with another need.
bool add_need(Proof& proof, Need need) {
  for (Need& other : proof.needs) {
    if (other.symbol != need.symbol) continue;
    if (low(other.remainder ^ need.remainder, std::min(other.bits, need.bits))) return false;
    if (need.bits > other.bits) other = need;
    return true;
  }
  proof.needs.push_back(need);
  return proof.needs.size() <= kMaxNeeds;
}

bool absorb(Proof& proof, const Proof& part) {
  return part.holds && std::ranges::all_of(part.needs, [&](Need need) { return add_need(proof, need); });
}

}  // namespace

Proof Prover::prove_aligned(const Event& access, int bits) {
  if (values_.bits(access.a).trailing_zeros() >= bits) return {true};
  conditional_ = false;
  Proof plain = attempt(access, bits);
  if (plain.complete()) return plain;

  if (!conditions_) conditions_.emplace(values_);
  if (plain.holds && std::ranges::none_of(plain.needs, [&](Need need) { return conditions_->tested(need.symbol); }))
    return plain;
  conditional_ = true;
  site_ = conditions_->nearest(conditions_->at(access), kSiteConditions);
  Proof refined = attempt(access, bits);
  const auto weight = [](const Proof& proof) {
    int total = 0;
    for (const Need& need : proof.needs) total += need.bits;
    return proof.holds ? total : INT32_MAX;
  };
  return weight(refined) < weight(plain) ? refined : plain;
}

Proof Prover::attempt(const Event& access, int bits) {
  budget_ = conditional_ ? kConditionalBudget : kPlainBudget + 4 * static_cast<int>(graph_.size());
  std::vector<Goal> goals;
  Proof proof{split_sum({access.a, bits, 0}, forms_.modulo(access.a, bits), goals)};
  for (const Goal& goal : goals) proof.holds = proof.holds && absorb(proof, solve(goal));
  if (!proof.holds) proof.needs.clear();
  std::sort(proof.needs.begin(), proof.needs.end(), [&](Need x, Need y) {
    const Node &a = graph_[x.symbol], &b = graph_[y.symbol];
    return std::tuple(a.op != Op::kArgument, a.index, a.value) < std::tuple(b.op != Op::kArgument, b.index, b.value);
  });
  return proof;
}

Proof Prover::solve(const Goal& first) {
  if (const auto known = proved_.find(first); !conditional_ && known != proved_.end()) return known->second;
  if (depth_ == kMaxDepth) return {};
  ++depth_;
  Proof proof{true};
  std::unordered_set<Goal, GoalHash> seen;
  for (std::vector<Goal> goals{first}; proof.holds && !goals.empty();) {
    Goal goal = goals.back();
    goals.pop_back();
    goal.remainder = low(goal.remainder, goal.bits);
    const KnownBits known = values_.bits(goal.node);
    if (known.trailing_known() >= goal.bits) {
      proof.holds = low(known.one, goal.bits) == goal.remainder;
    } else if (!seen.insert(goal).second) {
      continue;
    } else if (const auto done = conditional_ ? proved_.end() : proved_.find(goal); done != proved_.end()) {
      proof.holds = absorb(proof, done->second);
    } else {
      proof.holds =
          budget_-- > 0 && goal.bits <= kMaxModulusBits &&
          (goal.atom ? split_atom(goal, goals, proof) : split_sum(goal, forms_.modulo(goal.node, goal.bits), goals));
    }
  }
  --depth_;
  if (!conditional_) proved_[first] = proof;
  return proof;
}

// Asks each term for its nominal value, and one of them for whatever is then missing.
bool Prover::split_sum(const Goal& goal, Linear form, std::vector<Goal>& goals) {
  if (conditional_) apply_conditions(goal, form);
  uint32_t missing = goal.remainder - form.constant;
  for (const Term term : form.terms()) missing -= term.factor * values_.nominal(term.atom);
  missing = low(missing, goal.bits);

  const Term* carrier = nullptr;
  const auto rank = [&](const Term& term) {
    const Node& node = graph_[term.atom];
    const bool open =
        values_.bits(term.atom).trailing_known() + std::countr_zero(term.factor) <= std::countr_zero(missing);
    if (!open || (node.op == Op::kSymbol && node.index < kWindow)) return 0;
    return 1 + !is_arithmetic(node.op) + 2 * static_cast<int>(term.factor % 2) + 4 * (node.points_to != kNoPointer);
  };
  for (const Term& term : form.terms()) {
    if (missing && rank(term) > (carrier ? rank(*carrier) : 0)) carrier = &term;
  }
  if (missing && !carrier) return false;
  for (const Term& term : form.terms()) {
    const int zeros = std::countr_zero(term.factor), bits = goal.bits - zeros;
    const uint32_t extra = &term == carrier ? (missing >> zeros) * inverse(term.factor >> zeros) : 0;
    goals.push_back({term.atom, bits, low(values_.nominal(term.atom) + extra, bits), goal.horizon, goal.chain, true});
  }
  return true;
}

bool Prover::split_atom(const Goal& goal, std::vector<Goal>& goals, Proof& proof) {
  const Node& node = graph_[goal.node];
  const auto ask = [&](NodeId operand, int bits, uint32_t remainder) {
    return Goal{operand, bits, remainder, goal.horizon, goal.chain};
  };
  const KnownBits known = values_.bits(goal.node), a = values_.bits(node.a), b = values_.bits(node.b);
  if (node.op == Op::kArgument || node.op == Op::kLoad || values_.kernel.variable(goal.node)) {
    return add_need(proof, {goal.node, std::min<int>(goal.bits, node.width), goal.remainder}) &&
           goal.remainder <= low_mask(node.width);
  }
  if (low((known.zero & goal.remainder) | (known.one & ~goal.remainder), goal.bits) && !conditional_) return false;
  switch (node.op) {
    case Op::kPhi:
      return split_phi(goal, goals);
    case Op::kSelect:
      for (const bool arm : {false, true}) {
        Goal next = ask(arm ? node.b : node.c, goal.bits, goal.remainder);
        if (conditional_) next.chain = conditions_->assume(kNone, node.a, arm);
        if (a.may_be(arm) && !excluded(next.chain, goal.horizon)) goals.push_back(next);
      }
      return true;
    case Op::kShuffle:  // This thread's conditions say nothing of another lane.
      goals.push_back({node.a, goal.bits, goal.remainder, conditional_ ? 0 : kNone});
      return true;
    case Op::kMul:
      if (goal.remainder == 0 && either_zero(ask(node.a, goal.bits - b.trailing_zeros(), 0),
                                             ask(node.b, goal.bits - a.trailing_zeros(), 0), proof))
        return true;
      return follow_nominal(goal, goals);
    case Op::kShiftLeft:
      if (goal.remainder != 0) return follow_nominal(goal, goals);
      goals.push_back(ask(node.a, goal.bits - static_cast<int>(std::min<uint64_t>(b.one, goal.bits)), 0));
      return true;
    case Op::kAnd:
      if (goal.remainder == 0 && !graph_.is_constant(node.b) &&
          either_zero(ask(node.a, goal.bits, 0), ask(node.b, goal.bits, 0), proof))
        return true;
      [[fallthrough]];
    case Op::kOr:
    case Op::kXor:
      return split_bitwise(goal, goals);
    default:
      return follow_nominal(goal, goals);
  }
}

bool Prover::split_phi(const Goal& goal, std::vector<Goal>& goals) {
  const Flow& flow = values_.kernel.flow;
  const uint32_t block = graph_[goal.node].block;
  const bool loop = flow.blocks[block].loop_header;
  const auto inputs = graph_.inputs(goal.node);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const uint32_t edge = flow.in(block)[i];
    if (!inputs[i] || !values_.possible(flow.edges[edge])) continue;
    Goal next{inputs[i], goal.bits, goal.remainder, goal.horizon};
    if (conditional_) {
      if (loop) next.horizon = std::min(goal.horizon, block);
      if (goal.horizon > 0) next.chain = conditions_->on_edge(edge);
    }
    if (!excluded(next.chain, next.horizon)) goals.push_back(next);
  }
  return true;
}

bool Prover::split_bitwise(const Goal& goal, std::vector<Goal>& goals) {
  const Node& node = graph_[goal.node];
  const KnownBits other = values_.bits(node.b);
  if (other.trailing_known() < goal.bits) return follow_nominal(goal, goals);
  // The other operand is a mask, which leaves some bits free.
  const uint32_t mask = low(other.one, goal.bits);
  const uint32_t free = node.op == Op::kAnd ? ~mask : node.op == Op::kOr ? mask : 0;
  if (low(node.op == Op::kAnd ? goal.remainder & free : ~goal.remainder & free, goal.bits)) return false;
  const uint32_t fixed = (node.op == Op::kXor ? goal.remainder ^ mask : goal.remainder) & ~free;
  const int bits = static_cast<int>(std::bit_width(low(~free, goal.bits)));
  goals.push_back({node.a, bits, low(fixed | (values_.nominal(node.a) & free), bits), goal.horizon, goal.chain});
  return true;
}

// Of two ways to make a product zero, takes the one that asks least, and asks it of arguments.
bool Prover::either_zero(const Goal& first, const Goal& second, Proof& proof) {
  const auto cost = [&](const Proof& way) {
    int total = way.holds ? 0 : INT32_MAX;
    for (size_t i = 0; way.holds && i < way.needs.size(); ++i) {
      const Need& need = way.needs[i];
      total += 1 + 4 * (graph_[need.symbol].op != Op::kArgument) + 16 * (need.remainder != 0) +
               64 * (fact_about(graph_[need.symbol], values_.facts) != nullptr);
    }
    return total;
  };
  const Proof a = solve(first), b = a.complete() ? a : solve(second);
  const Proof& best = cost(a) < cost(b) ? a : b;
  if (!best.holds) return false;
  Proof merged = proof;
  if (!absorb(merged, best)) return false;
  proof = std::move(merged);
  return true;
}

// The low bits of a result depend only on low bits of the operands. So if those are nominal, so is the result.
bool Prover::follow_nominal(const Goal& goal, std::vector<Goal>& goals) {
  const Node& node = graph_[goal.node];
  if (!is_arithmetic(node.op)) return false;
  const auto nominal =
      fold(node.op, node.width, graph_[node.a].width, values_.nominal(node.a), values_.nominal(node.b), 0);
  if (!nominal || low(*nominal, goal.bits) != goal.remainder) return false;
  const auto ask = [&](NodeId operand, uint64_t bits) {
    const int wanted = static_cast<int>(std::min<uint64_t>(bits, graph_[operand].width));
    goals.push_back({operand, wanted, low(values_.nominal(operand), wanted), goal.horizon, goal.chain});
    return wanted <= kMaxModulusBits;
  };
  const KnownBits b = values_.bits(node.b);
  switch (node.op) {
    case Op::kAdd:
    case Op::kSub:
    case Op::kMul:
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
    case Op::kPack:
      return ask(node.a, goal.bits) && ask(node.b, goal.bits);
    case Op::kResize:
    case Op::kSignExtend:
      return ask(node.a, goal.bits);
    case Op::kShiftLeft:
      return b.is_constant() && ask(node.a, goal.bits);
    case Op::kShiftRight:
    case Op::kShiftRightSigned:
      if (!b.is_constant() || b.one > kMaxModulusBits) return false;
      // A signed division first adds a little, which is shifted out again if the dividend is a multiple.
      if (const Node& sum = graph_[node.a]; sum.op == Op::kAdd && goal.remainder == 0) {
        for (const auto& [dividend, bias] : {std::pair{sum.a, sum.b}, std::pair{sum.b, sum.a}}) {
          if (!graph_.is_constant(bias) && values_.bits(bias).maximum() >> b.one == 0 &&
              low(values_.nominal(dividend), goal.bits + static_cast<int>(b.one)) == 0)
            return ask(dividend, goal.bits + b.one);
        }
      }
      return ask(node.a, goal.bits + b.one);
    case Op::kDivSigned:  // Exact, since the dividend is asked to be a multiple.
      return b.is_constant() && b.one < 256 && std::has_single_bit(b.one) && goal.remainder == 0 &&
             low(values_.nominal(node.a), goal.bits + b.trailing_zeros()) == 0 &&
             ask(node.a, goal.bits + b.trailing_zeros());
    default:
      return false;
  }
}

// Subtracts multiples of the congruences that branches have established.
void Prover::apply_conditions(const Goal& goal, Linear& form) const {
  const auto apply = [&](const Condition& condition) {
    if (!condition.holds || graph_[condition.node].width == 1) return;
    // A coarser modulus lets more masks fall away.
    for (int bits = std::min(condition.bits, goal.bits + 4); bits > 0 && form.count > 0; --bits) {
      Linear zero = forms_.modulo(condition.node, bits);
      if (condition.minus && !zero.add(forms_.modulo(condition.minus, bits), UINT32_MAX)) return;
      zero.constant -= condition.value;
      zero.reduce(bits);
      int common = std::countr_zero(zero.constant);
      for (const Term term : zero.terms()) common = std::min(common, std::countr_zero(term.factor));
      for (const Term pivot : zero.terms()) {
        const auto target = std::ranges::find(form.terms(), pivot.atom, &Term::atom);
        if (target == form.terms().end() || std::countr_zero(pivot.factor) != common) continue;
        if (std::countr_zero(target->factor) + bits - common < goal.bits) continue;
        Linear reduced = form;
        const uint32_t times = -(target->factor * inverse(pivot.factor >> common));
        bool fits = true;
        reduced.constant += times * (zero.constant >> common);
        for (const Term term : zero.terms()) fits = reduced.add(term.atom, times * (term.factor >> common)) && fits;
        reduced.reduce(goal.bits);
        if (!fits || reduced.count >= form.count) continue;
        form = reduced;
        return;
      }
    }
  };
  for (const Condition& condition : conditions_->nearest(goal.chain, kEdgeConditions)) apply(condition);
  for (const Condition& condition : site_) {
    if (std::max(graph_[condition.node].block, graph_[condition.minus].block) < goal.horizon) apply(condition);
  }
}

// Whether the conditions at the access rule out those of the chain.
bool Prover::excluded(uint32_t chain, uint32_t horizon) const {
  if (!conditional_) return false;
  for (const Condition& on_way : conditions_->nearest(chain, kEdgeConditions)) {
    for (const Condition& here : site_) {
      if (here.node != on_way.node || here.minus != on_way.minus || here.bits != on_way.bits) continue;
      const bool clash = here.holds && on_way.holds ? here.value != on_way.value
                                                    : here.holds != on_way.holds && here.value == on_way.value;
      if (clash && graph_[here.node].block < horizon) return true;
    }
  }
  return false;
}

}  // namespace plumb::check
