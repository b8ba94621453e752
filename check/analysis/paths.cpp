#include "analysis/paths.hpp"

#include <iterator>
#include <utility>

namespace plumb::check {
namespace {

constexpr size_t kStatesPerBlock = 4;

bool holds_back(Sync sync) {
  return sync == Sync::kBarrierSync || sync == Sync::kWarpSync || sync == Sync::kClusterWait;
}

auto common_knowledge(const PathState& a, const PathState& b) {
  decltype(a.known) common;
  std::ranges::set_intersection(a.known, b.known, std::back_inserter(common));
  return common;
}

}  // namespace

Paths::Paths(const Values& values, Threads& threads, Mode mode)
    : values_(values),
      kernel_(values.kernel),
      graph_(kernel_.graph),
      threads_(threads),
      logic_(values, threads),
      mode_(mode),
      entries_(kernel_.flow.blocks.size()),
      arrived_(kernel_.events.size()),
      released_(kernel_.events.size()),
      parity_unknown_(kernel_.events.size()),
      through_(kernel_.flow.blocks.size()),
      first_edge_(kernel_.flow.blocks.size(), kNone) {
  find_lifetimes();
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
    pending.push_back(kernel_.values[block].condition);
    for (const Event& event : kernel_.events_of(block)) {
      pending.push_back(event.guard);
      if (!event.is(Sync::kMbarrierTest)) continue;
      pending.push_back(event.b);
      tests_.push_back(&event - kernel_.events.data());
    }
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (id == Graph::kAbsent || last_use_[id] != 0) continue;
      last_use_[id] = block;
      graph_.for_operands(id, [&](NodeId operand) { pending.push_back(operand); });
    }
  }
  for (uint32_t block = 0; block < blocks; ++block) earliest_[block] = earliest_[earliest_[block]];
  std::ranges::sort(tests_);
}

void Paths::release(uint32_t event, const ThreadSet& threads) {
  released_[event] |= threads;
  for (Entry& entry : std::exchange(held_[event], {})) walk(kernel_.events[event].block, event, std::move(entry.state));
  run();
}

void Paths::run() {
  for (size_t steps = 0; !pending_.empty(); ++steps) {
    if (steps % 256 == 0) kernel_.deadline.check();
    const uint32_t block = pending_.extract(pending_.begin()).value();
    std::vector<PathState> states;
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
  for (const Edge& edge : kernel_.flow.out(block)) {
    if (!values_.possible(edge) || !kernel_.values[edge.to].live) continue;
    PathState next = state;
    if (edge.when == Edge::kAlways || logic_.assume(next, values.condition, edge.when == Edge::kIfTaken))
      cross(edge, next);
  }
}

// False if no thread gets past the event.
bool Paths::pass(uint32_t index, PathState& state) {
  const Event& event = kernel_.events[index];
  const ThreadSet executing = event.guard ? logic_.threads_where(state, event.guard, true) : state.threads;
  arrived_[index] |= executing;
  if (event.access || mode_ == kAll || executing.none()) return true;
  const bool may_hold = event.is(Sync::kMbarrierTest) || holds_back(event.sync());
  if (may_hold && (executing & ~released_[index]).any()) keep(held_[index], state);
  if (event.is(Sync::kMbarrierTest)) test_mbarrier(index, state);
  if (!event.is(Sync::kGridWait) && !holds_back(event.sync())) return true;
  const ThreadSet through = executing & released_[index];
  if (!event.guard) {
    state.threads = through;
  } else if (through.none()) {
    return logic_.assume(state, event.guard, false);
  } else {
    state.threads = through | logic_.threads_where(state, event.guard, false);
  }
  return state.threads.any();
}

int Paths::phases(uint32_t event) const {
  const Event& test = kernel_.events[event];
  int count = 1;
  NodeId parity = test.b;
  const auto position = std::ranges::lower_bound(tests_, event);
  for (auto earlier = position; earlier != tests_.begin() && position - earlier < 256;) {
    const Event& other = kernel_.events[*--earlier];
    if (other.a != test.a || other.guard || !kernel_.flow.dominates(other.block, test.block)) continue;
    count += std::exchange(parity, other.b) != other.b;
  }
  return count - (values_.bits(parity) == KnownBits::constant(1));  // A new barrier has "finished" phase 1.
}

// A thread for which the test succeeds is in order, and drops out; so on these paths the test fails.
void Paths::test_mbarrier(uint32_t index, PathState& state) {
  const Event& event = kernel_.events[index];
  NodeId source = event.b;
  while (is_arithmetic(graph_[source].op)) source = graph_[source].a;
  const KnownBits parity = graph_[source].op == Op::kToken ? KnownBits::constant(0) : logic_.evaluate(state, event.b);
  if (!parity.is_constant()) parity_unknown_[index] = true;
  const bool already_over = parity == KnownBits::constant(1) && phases(index) < 2;
  if (!already_over && released_[index].none()) state.bind(event.result, 0);
}

void Paths::cross(const Edge& edge, const PathState& state) {
  if (first_edge_[edge.to] == kNone) first_edge_[edge.to] = &edge - kernel_.flow.edges.data();
  PathState next{{}, state.threads};
  for (const auto& fact : state.known) {
    const Node& node = graph_[fact.first];
    const uint32_t last = last_use_[is_comparison(node.op) ? node.a : fact.first];
    if (node.block < edge.to && last >= earliest_[edge.to]) next.known.push_back(fact);
  }
  const BlockValues& target = kernel_.values[edge.to];
  NodeId flag = Graph::kAbsent, flag_input = Graph::kAbsent;
  for (NodeId phi = target.first_node; phi < target.end_phi; ++phi) {
    if (graph_[phi].op != Op::kPhi || last_use_[phi] == 0) continue;
    const NodeId input = graph_.inputs(phi)[kernel_.input_position(edge)];
    if (input == Graph::kAbsent) continue;
    // A flag may share its register with anything, so its low byte is enough.
    if (const KnownBits value = logic_.evaluate(state, input);
        value.trailing_known() >= 8 && values_.bits(phi).trailing_known() < value.trailing_known()) {
      next.bind(phi, value.is_constant() ? value : KnownBits::congruent(graph_[phi].width, 8, value.one));
    } else if (value.maximum() == 1 && threads_.decides(input)) {
      flag = phi;
      flag_input = input;
    }
  }
  if (flag == Graph::kAbsent) return arrive(edge.to, std::move(next));
  for (const bool value : {false, true}) {
    PathState part{next.known, next.threads & threads_.where(flag_input, value)};
    part.bind(flag, value);
    if (part.threads.any()) arrive(edge.to, std::move(part));
  }
}

void Paths::arrive(uint32_t block, PathState state) {
  if (keep(entries_[block], std::move(state))) pending_.insert(block);
}

// Keeps a few states apart, and past that merges the new one with the one most like it. False if it adds nothing.
bool Paths::keep(std::vector<Entry>& entries, PathState state) {
  Entry* closest = nullptr;
  size_t least_loss = SIZE_MAX;
  for (Entry& entry : entries) {
    const size_t common = common_knowledge(entry.state, state).size();
    if (common == entry.state.known.size() && (state.threads & ~entry.state.threads).none()) return false;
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
    *closest = {{common_knowledge(closest->state, state), closest->state.threads | state.threads}};
  }
  return true;
}

}  // namespace plumb::check
