#include "analysis/order/paths.hpp"

#include <utility>

namespace plumb::check {
namespace {

constexpr size_t kStatesPerBlock = 4, kMaxChosen = 16;

bool holds_back(Sync sync) {
  return sync == Sync::kBarrierSync || sync == Sync::kWarpSync || sync == Sync::kClusterWait;
}

// A trap ends the whole kernel, so it does not count.
bool exits(const Flow& flow, uint32_t block) {
  const Block& here = flow.blocks[block];
  if (here.code.empty()) return false;
  const Instruction& last = here.code.back();
  return last.op == Op::kExit ? last.extra != kTrap : last.op == Op::kReturn && here.context == 0;
}

// Of two sorted lists.
template <class Facts>
size_t count_common(const Facts& a, const Facts& b) {
  size_t count = 0;
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end();) {
    const NodeId first = i->first, second = j->first;
    count += *i == *j;
    i += first <= second;
    j += second <= first;
  }
  return count;
}

template <class Facts>
void keep_common(Facts& kept, const Facts& other) {
  std::erase_if(kept, [&](const auto& fact) { return !std::ranges::binary_search(other, fact); });
}

}  // namespace

Paths::Paths(const Values& values, Threads& threads, Mode mode)
    : values_(values),
      kernel_(values.kernel),
      graph_(kernel_.graph),
      threads_(threads),
      logic_(values, threads),
      phases_(values, threads),
      mode_(mode),
      entries_(kernel_.flow.blocks.size()),
      held_(kernel_.events.size()),
      arrived_(kernel_.events.size()),
      released_(kernel_.events.size()),
      leaving_(kernel_.flow.blocks.size()),
      parity_unknown_(kernel_.events.size()),
      held_as_repeat_(kernel_.events.size()),
      through_(kernel_.flow.blocks.size()),
      first_edge_(kernel_.flow.blocks.size(), kNone) {
  find_lifetimes();
  if (mode == kUnordered) last_event_ = kNone;  // It matters who leaves.
  arrive(0, {{}, threads.all()});
  run();
}

// Knowledge that no later condition can use would only keep states apart.
void Paths::find_lifetimes() {
  const Flow& flow = kernel_.flow;
  const auto blocks = static_cast<uint32_t>(flow.blocks.size());
  last_use_.assign(graph_.size(), 0);
  earliest_.resize(blocks);
  in_loop_.resize(blocks);
  std::vector<NodeId> pending;
  for (uint32_t block = blocks, target = blocks; block-- > 0;) {
    for (const Edge& edge : flow.out(block)) {
      if (edge.retreats()) target = std::min(target, edge.to);
    }
    earliest_[block] = std::min(block, target);
    in_loop_[block] = target <= block;
    if (flow.blocks[block].blind_call) last_event_ = std::max(last_event_, block);
    pending.push_back(kernel_.values[block].condition);
    for (const Event& event : kernel_.events_of(block)) {
      if (event.access && mode_ == kAll) continue;
      last_event_ = std::max(last_event_, block);
      pending.push_back(event.guard);
      if (event.is(Sync::kMbarrierTest)) pending.push_back(event.b);
    }
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (id == Graph::kAbsent || last_use_[id] != 0) continue;
      last_use_[id] = block;
      graph_.for_operands(id, [&](NodeId operand) { pending.push_back(operand); });
      if (const Node* equality = graph_.equality_behind(id)) pending.push_back(equality->a);
    }
  }
  for (uint32_t block = 0; block < blocks; ++block) earliest_[block] = earliest_[earliest_[block]];
}

void Paths::release(uint32_t event, const ThreadSet& threads) {
  released_[event] |= threads;
  for (Entry& entry : std::exchange(held_[event], {})) walk(kernel_.events[event].block, event, std::move(entry.state));
  run();
}

void Paths::run() {
  std::vector<PathState> states;
  for (size_t steps = 0; !pending_.empty(); ++steps) {
    if (steps % 256 == 0) kernel_.deadline.check();
    const uint32_t block = pending_.top();
    pending_.pop();
    states.clear();
    for (Entry& entry : entries_[block]) {
      if (std::exchange(entry.pending, false)) states.push_back(entry.state);
    }
    for (PathState& state : states) walk(block, kernel_.values[block].first_event, std::move(state));
  }
}

void Paths::walk(uint32_t block, uint32_t first_event, PathState state) {
  const BlockValues& values = kernel_.values[block];
  for (uint32_t event = first_event; event < values.end_event; ++event) {
    if (!pass(event, state)) return;
  }
  through_[block] = true;
  // Only paths end at a failed assert. To alignment it is no guard, since the kernel dies either way.
  if (const Block& here = kernel_.flow.blocks[block];
      here.blind_call && kernel_.flow.call_ending(here).name == "__assertfail") {
    if (!values.condition || !logic_.assume(state, values.condition, false)) return;
  }
  if (mode_ == kUnordered && exits(kernel_.flow, block)) {
    leaving_[block] |= values.condition ? logic_.threads_where(state, values.condition, true) : state.threads;
    leaving_anywhere_ |= leaving_[block];
  }
  const auto edges = kernel_.flow.out(block);
  if (edges.size() > 1 && edges[0].when == Edge::kAlways && threads_.decides(values.selector))
    state.threads -= take_arms(block, state);
  if (state.threads.none()) return;
  for (const Edge& edge : edges) {
    if (!is_worth_crossing(edge)) continue;
    PathState next;
    if (&edge == &edges.back()) {
      std::swap(next, state);
    } else {
      next = state;
    }
    if (edge.when == Edge::kAlways || logic_.assume(next, values.condition, edge.when == Edge::kIfTaken))
      cross(edge, std::move(next));
  }
}

bool Paths::is_worth_crossing(const Edge& edge) const {
  return values_.possible(edge) && kernel_.values[edge.to].live && earliest_[edge.to] <= last_event_;
}

// A switch on the warp's number may be a jump table. Returns the threads that have found their arms.
ThreadSet Paths::take_arms(uint32_t block, const PathState& state) {
  const auto arms = kernel_.flow.out(block);
  ThreadSet placed;
  for (size_t arm = 0; arm < arms.size(); ++arm) {
    const ThreadSet taking = state.threads & threads_.where(kernel_.values[block].selector, arm);
    placed |= taking;
    if (taking.any() && is_worth_crossing(arms[arm])) cross(arms[arm], {state.known, taking, state.chosen});
  }
  return placed;
}

// False if no thread gets past the event.
bool Paths::pass(uint32_t index, PathState& state) {
  const Event& event = kernel_.events[index];
  if (event.access && mode_ == kAll) return true;
  const ThreadSet executing = event.guard ? logic_.threads_where(state, event.guard, true) : state.threads;
  arrived_[index] |= executing;
  if (event.access || mode_ == kAll || executing.none()) return true;
  const bool may_hold = event.is(Sync::kMbarrierTest) || holds_back(event.sync());
  if (may_hold && !released(index).covers(executing)) keep(held_[index], PathState(state));
  if (event.is(Sync::kMbarrierTest)) test_mbarrier(index, state);
  if (!event.is(Sync::kGridWait) && !holds_back(event.sync())) return true;
  const ThreadSet through = executing & released(index);
  if (!event.guard) {
    state.threads = through;
  } else if (through.none()) {
    return logic_.assume(state, event.guard, false);
  } else {
    state.threads = through | logic_.threads_where(state, event.guard, false);
  }
  return state.threads.any();
}

KnownBits Paths::parity_of(const Event& test, const PathState& state) const {
  NodeId source = test.b, comparison = Graph::kAbsent;
  for (; is_arithmetic(graph_[source].op); source = graph_[source].a) {
    if (!comparison && graph_[source].op == Op::kLessSigned) comparison = source;
  }
  if (graph_[source].op == Op::kToken) return KnownBits::constant(0);
  const KnownBits parity = logic_.evaluate(state, test.b);
  if (parity.is_constant() || !comparison || graph_[comparison].per_thread) return parity;

  // A ring's parity may be `turn >= stages`, which turn 0 makes `0 < stages` or `stages < 1`. A ring has a stage.
  const Node& less = graph_[comparison];
  const bool zero_first = logic_.evaluate(state, less.a) == KnownBits::constant(0);
  if (!zero_first && values_.bits(less.b) != KnownBits::constant(1)) return parity;
  PathState with_a_stage = state;
  with_a_stage.bind(comparison, zero_first);
  return logic_.evaluate(with_a_stage, test.b);
}

// A thread for which the test succeeds is in order, and drops out; so on these paths the test fails.
void Paths::test_mbarrier(uint32_t index, PathState& state) {
  const Event& event = kernel_.events[index];
  const KnownBits parity = parity_of(event, state);
  if (!parity.is_constant()) parity_unknown_[index] = true;
  if (released(index).covers(state.threads)) return;
  if (const ThreadSet let_go = state.threads & released(index); let_go.any()) {
    walk(event.block, index + 1, {state.known, let_go, state.chosen});
    state.threads -= let_go;
  }
  if (parity == KnownBits::constant(1) && phases_.needed(index) < 2) {
    if (phases_.needed_by(index, state.threads).empty()) return;
    held_as_repeat_[index] = true;
  }
  state.bind(event.result, 0);
}

void Paths::cross(const Edge& edge, PathState state) {
  if (first_edge_[edge.to] == kNone) first_edge_[edge.to] = &edge - kernel_.flow.edges.data();
  if (mode_ == kUnordered) phases_.note_crossing(edge, state.threads);
  const BlockValues& target = kernel_.values[edge.to];
  const auto input_of = [&](NodeId phi) {
    return graph_[phi].op == Op::kPhi && last_use_[phi] != 0 ? graph_.inputs(phi)[kernel_.input_position(edge)]
                                                             : Graph::kAbsent;
  };
  NodeId flag = Graph::kAbsent;
  incoming_.clear();
  for (NodeId phi = target.first_node; phi < target.end_phi; ++phi) {
    const NodeId input = input_of(phi);
    if (input == Graph::kAbsent) continue;
    // A flag may share its register with anything, so its low byte is enough.
    if (const KnownBits value = logic_.evaluate(state, input);
        value.trailing_known() >= 8 && values_.bits(phi).trailing_known() < value.trailing_known()) {
      if (mode_ == kAll && kernel_.flow.blocks[edge.to].loop_header) continue;
      incoming_.emplace_back(phi, value.is_constant() ? value : KnownBits::congruent(graph_[phi].width, 8, value.one));
    } else if (value.maximum() == 1 && threads_.decides(input)) {
      flag = phi;
    }
  }

  const auto expired = [&](const auto& fact) {
    const Node& node = graph_[fact.first];
    if (mode_ == kAll && node.op != Op::kPhi) return true;  // Only roles, kept in flags, tell threads apart.
    const auto [first, second] = subjects_of(graph_, fact.first);
    return node.block >= edge.to || std::max(last_use_[first], last_use_[second]) < earliest_[edge.to];
  };
  std::erase_if(state.known, expired);
  std::erase_if(state.chosen, expired);
  for (const auto& [phi, value] : incoming_) state.bind(phi, value);
  for (NodeId phi = target.first_node; phi < target.end_phi && mode_ == kUnordered && !edge.retreats(); ++phi) {
    const bool settled = graph_[phi].width == 1 && graph_.is_constant(input_of(phi));
    if (input_of(phi) && !settled && state.chosen.size() < kMaxChosen) state.chosen.emplace_back(phi, input_of(phi));
  }
  if (flag == Graph::kAbsent) return arrive(edge.to, std::move(state));
  for (const bool value : {false, true}) {
    PathState part{state.known, state.threads & threads_.where(input_of(flag), value), state.chosen};
    part.bind(flag, value);
    if (part.threads.any()) arrive(edge.to, std::move(part));
  }
}

void Paths::arrive(uint32_t block, PathState&& state) {
  const bool queued = std::ranges::any_of(entries_[block], &Entry::pending);
  if (keep(entries_[block], std::move(state)) && !queued) pending_.push(block);
}

// Keeps a few states apart, and past that merges the new one with the one most like it. False if it adds nothing.
bool Paths::keep(std::vector<Entry>& entries, PathState&& state) {
  Entry* closest = nullptr;
  size_t least_loss = SIZE_MAX;
  for (Entry& entry : entries) {
    const size_t common = count_common(entry.state.known, state.known);
    if (common == entry.state.known.size() && entry.state.threads.covers(state.threads) &&
        std::ranges::includes(state.chosen, entry.state.chosen))
      return false;
    const size_t loss = entry.state.known.size() + state.known.size() - 2 * common;
    const size_t weighted = loss == 0 ? 0 : loss + (entry.state.threads != state.threads ? 8 : 0);
    if (weighted < least_loss) {
      least_loss = weighted;
      closest = &entry;
    }
  }
  if (least_loss > 0 && entries.size() < kStatesPerBlock) {
    entries.push_back({std::move(state)});
  } else {
    keep_common(closest->state.known, state.known);
    keep_common(closest->state.chosen, state.chosen);
    closest->state.threads |= state.threads;
    closest->pending = true;
  }
  return true;
}

}  // namespace plumb::check
