#include "analysis/block/program.hpp"

#include <unordered_set>

namespace plumb::check {
namespace {

constexpr size_t kLargestRegion = 2048;
constexpr int kMaxChoiceDepth = 3, kTermsSearched = 64;

Touching touching_of(const Kernel& kernel, const Access& access) {
  const bool may_be_shared =
      access.space == Space::kShared || (access.space == Space::kGeneric && !kernel.function.maps_peers);
  if (!may_be_shared || access.strong || access.unknown) return Touching::kNothing;
  switch (access.use) {
    case Use::kLoad:
    case Use::kMatrixLoad:
      return access.remote ? Touching::kNothing : Touching::kRead;
    case Use::kStore:
    case Use::kMatrixStore:
      return access.remote ? Touching::kNothing : Touching::kWrite;
    case Use::kCopySource:
    case Use::kCopyDestination:
    case Use::kTensorTile:
      return !access.bulk ? Touching::kCopyIn : access.outbound ? Touching::kCopyOut : Touching::kFill;
    case Use::kMatrixOperand:
      return Touching::kOperand;
    default:
      return Touching::kNothing;
  }
}

bool matters(Sync sync) {
  return sync != Sync::kGridWait && sync != Sync::kWarpSync && sync != Sync::kClusterArrive &&
         sync != Sync::kMbarrierInit && sync != Sync::kMbarrierArrive && sync != Sync::kMbarrierComplete;
}

bool may_end(const Flow& flow, uint32_t block) {
  const auto edges = flow.out(block);
  return edges.empty() || (edges.size() == 1 && edges[0].when != Edge::kAlways);
}

bool dies(const Flow& flow, uint32_t block) {
  const Block& here = flow.blocks[block];
  if (here.code.empty() || here.code.back().guard) return false;
  return here.blind_call ? flow.call_ending(here).name == "__assertfail" : ends_in_trap(here);
}

}  // namespace

bool is_worth_running(const Kernel& kernel) {
  const bool makes_generic = kernel.graph.reads(kWindow);  // as unoptimised code does for every shared variable
  return kernel.function.kernel && std::ranges::any_of(kernel.events, [&](const Event& event) {
           if (!event.access) return event.is(Sync::kBarrierSync);
           const Touching touching = touching_of(kernel, *event.access);
           return (touching == Touching::kWrite && (event.access->space == Space::kShared || makes_generic)) ||
                  touching == Touching::kCopyIn;
         });
}

bool ends_in_trap(const Block& block) {
  return !block.code.empty() && block.code.back().op == Op::kExit && block.code.back().extra == kTrap;
}

bool ends_unseen(const Flow& flow, uint32_t block) {
  return flow.blocks[block].blind_call && !is_runtime_call(flow.call_ending(flow.blocks[block]));
}

Program::Program(const Values& values)
    : values(values),
      kernel(values.kernel),
      loops(kernel.flow),
      dependence(values),
      code(kernel.flow.blocks.size()),
      touching(kernel.events.size()),
      runs_on(touching.size()),
      slots(kernel.graph.size(), kUnknownSlot),
      is_test(kernel.graph.size()) {
  for (uint32_t block = code.size(); block-- > 0;) {
    const auto edges = kernel.flow.out(block);
    const auto is_doomed = [&](const Edge& edge) { return code[edge.to].doomed; };
    code[block].doomed =
        dies(kernel.flow, block) || (!may_end(kernel.flow, block) && std::ranges::all_of(edges, is_doomed));
  }
  for (const Event& event : kernel.events) {
    if (event.is(Sync::kMbarrierTest)) is_test[event.result] = true;
  }
  computable_ = find_computable();
  classify_events();
  select_nodes();
}

void Program::classify_events() {
  for (uint32_t i = 0; i < kernel.events.size(); ++i) {
    const Event& event = kernel.events[i];
    if (event.access) touching[i] = touching_of(kernel, *event.access);
    if (touching[i] == Touching::kNothing || touching[i] == Touching::kFill) continue;
    // Nothing rests on an address that was only guessed, or on where a guessed number of trips has left a counter.
    std::vector<NodeId> counters;
    int budget = kTermsSearched;
    find_counters(event.a, counters, budget);
    runs_on[i] = !counters.empty();
    const auto has_ended = [&](NodeId counter) { return !loops.contains(kernel.graph[counter].block, event.block); };
    if (dependence.has(event.a, Dependence::kUnstated) || std::ranges::any_of(counters, has_ended) ||
        (touching[i] == Touching::kWrite && writes_back(event, event.data)))
      touching[i] = Touching::kNothing;
  }
  ignore_polling();
  for (uint32_t i = 0; i < kernel.events.size(); ++i) {
    const Event& event = kernel.events[i];
    if (event.access ? touching[i] != Touching::kNothing || event.access->unknown : matters(event.sync()))
      code[event.block].events.push_back(i);
  }
}

// The loops' counters that the value is a sum of, where no fact gives the number of trips.
void Program::find_counters(NodeId id, std::vector<NodeId>& counters, int& budget) const {
  const Graph& graph = kernel.graph;
  const Node& node = graph[id];
  if (budget-- <= 0 || !dependence.has(id, Dependence::kChosenByUnstated)) return;
  const bool sums = node.op == Op::kAdd || node.op == Op::kSub || node.op == Op::kMul || node.op == Op::kShiftLeft ||
                    node.op == Op::kResize || node.op == Op::kSignExtend || node.op == Op::kPhi;
  if (!sums) return;
  graph.for_operands(id, [&](NodeId operand) {
    if (operand < id) return find_counters(operand, counters, budget);
    const Node& next = graph[operand];
    if ((next.op == Op::kAdd || next.op == Op::kSub) && (next.a == id || next.b == id)) counters.push_back(id);
  });
}

// Whether some threads, picked by something other than data, store what they have just loaded from the same place.
bool Program::writes_back(const Event& store, NodeId data, int depth) const {
  const Graph& graph = kernel.graph;
  const Node& node = graph[data];
  if (node.op == Op::kLoad) return node.a == store.a && node.value == 0;
  const auto so_does = [&](NodeId choice) { return depth < kMaxChoiceDepth && writes_back(store, choice, depth + 1); };
  if (node.op == Op::kResize) return so_does(node.a);
  if (node.op == Op::kSelect) return computable_[node.a] && (so_does(node.b) || so_does(node.c));
  return node.op == Op::kPhi && node.value == 2 &&
         computable_[kernel.values[kernel.flow.blocks[node.block].dominator].condition] &&
         std::ranges::any_of(graph.inputs(data), so_does);
}

// SASS does not say which loads are volatile. A loop that reads one address until it changes shows it.
void Program::ignore_polling() {
  const Graph& graph = kernel.graph;
  std::unordered_set<NodeId> polled;
  for (uint32_t block = 0; block < code.size(); ++block) {
    const uint32_t loop = kernel.flow.blocks[block].loop_header ? block : loops.around[block];
    const auto leaves = [&](const Edge& edge) { return !loops.contains(loop, edge.to); };
    if (loop == kNone || !kernel.values[block].condition || std::ranges::none_of(kernel.flow.out(block), leaves))
      continue;
    for (const NodeId id : graph.nearest_sources({kernel.values[block].condition})) {
      const Node& node = graph[id];
      if (node.op == Op::kLoad && loops.contains(loop, node.block) && !loops.contains(loop, graph[node.a].block))
        polled.insert(node.a);
    }
  }
  for (uint32_t i = 0; i < kernel.events.size(); ++i) {
    if (touching[i] == Touching::kRead && polled.contains(kernel.events[i].a)) touching[i] = Touching::kNothing;
  }
}

// What the whole block loads from one place in global or constant memory is as good as an argument.
bool Program::is_sampled(const Node& load) const {
  const LoadSite& site = kernel.loads[load.index];
  const Instruction* instruction = site.instruction;
  while (instruction->op != Op::kAccess) --instruction;
  const Access& access =
      kernel.flow.contexts[kernel.flow.blocks[site.block].context].function->accesses[instruction->extra];
  const bool steady =
      access.space == Space::kGlobal || access.space == Space::kConstant || access.space == Space::kParameter;
  return steady && access.use == Use::kLoad && !access.strong && !dependence.has(load.a, Dependence::kThread);
}

std::vector<bool> Program::find_computable() const {
  const Graph& graph = kernel.graph;
  std::vector<bool> computable(graph.size());
  computable[Graph::kAbsent] = true;
  for (NodeId id = 1; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool a = computable[node.a], b = computable[node.b], c = computable[node.c];
    const auto has_value = [&](NodeId input) { return input && (input > id || computable[input]); };
    const auto can_compute = [&]() -> bool {
      if (node.op == Op::kSelect) return a && (b || c);
      if (node.width == 1 && (node.op == Op::kAnd || node.op == Op::kOr)) return a || b;
      if (node.op == Op::kPhi) return std::ranges::any_of(graph.inputs(id), has_value);
      if (node.op == Op::kLoad) return is_sampled(node);
      if (node.op == Op::kOpaque) return is_test[id] || node.index != kUnknownIfConverged;
      return node.op != Op::kToken && a && b;
    };
    computable[id] = can_compute();
  }
  return computable;
}

void Program::select_nodes() {
  const Graph& graph = kernel.graph;
  std::vector<NodeId> pending, sizes;
  for (uint32_t block = 0; block < code.size(); ++block) {
    pending.insert(pending.end(), {kernel.values[block].condition, kernel.values[block].selector});
    for (const uint32_t index : code[block].events) {
      const Event& event = kernel.events[index];
      pending.push_back(event.guard);
      if (!event.is(Sync::kMbarrierTest)) pending.insert(pending.end(), {event.a, event.b, event.data});
      if (event.access) sizes.insert(sizes.end(), {event.a, event.access->bulk ? event.data : Graph::kAbsent});
    }
    size += 1 + code[block].events.size();
  }
  slots[Graph::kAbsent] = 0;
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (slots[id] != kUnknownSlot || !computable_[id]) continue;
    slots[id] = slot_count++;
    if (graph[id].op == Op::kLessSigned || graph[id].op == Op::kLessUnsigned) sizes.push_back(id);
    graph.for_operands(id, [&](NodeId operand) { pending.push_back(operand); });
  }
  is_size = graph.slice(std::move(sizes));
  for (NodeId id = 1; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (slots[id] == kUnknownSlot) continue;
    (node.op == Op::kPhi ? code[node.block].phis : code[node.block].nodes).push_back(id);
    if ((node.op == Op::kArgument || node.op == Op::kLoad) && dependence.has(id, Dependence::kUnstated)) {
      sampled.push_back(id);
      (is_size[id] ? has_sizes : has_flags) = true;
    }
  }
  size += slot_count;
}

void Program::note_effects(uint32_t block, Region& region, bool& blocked) const {
  const auto edges = kernel.flow.out(block);
  const bool exits = may_end(kernel.flow, block) && !ends_in_trap(kernel.flow.blocks[block]);
  blocked = blocked || exits || ends_unseen(kernel.flow, block);
  region.may_wait = region.may_wait || std::ranges::any_of(edges, &Edge::retreats);
  for (const uint32_t index : code[block].events) {
    const Event& event = kernel.events[index];
    if (event.access ? event.access->unknown : event.is(Sync::kBarrierSync) || event.is(Sync::kBarrierArrive))
      blocked = true;
    if (event.access) continue;
    if (event.is(Sync::kMbarrierTest) || event.is(Sync::kClusterWait)) region.may_wait = true;
    if (event.is(Sync::kProxyFence)) region.fences = true;
    if (event.sync() >= Sync::kCommitCopies && event.sync() <= Sync::kWaitBulk) region.moves_copies = true;
  }
}

const Region& Program::region_after(uint32_t block) {
  const auto [entry, added] = regions_.try_emplace(block);
  Region& region = entry->second;
  if (!added) return region;
  std::unordered_set<uint32_t> found;
  std::map<uint32_t, uint32_t> ahead;  // by position
  const auto go_on = [&](uint32_t from) {
    for (const Edge& edge : kernel.flow.out(from)) {
      if (!code[edge.to].doomed && kernel.values[edge.to].live && found.insert(edge.to).second)
        ahead.emplace(loops.position[edge.to], edge.to);
    }
  };
  bool blocked = false;
  for (go_on(block); ahead.size() > 1 && !blocked;) {
    const uint32_t next = ahead.extract(ahead.begin()).mapped();
    region.blocks.push_back(next);
    note_effects(next, region, blocked);
    go_on(next);
    blocked = blocked || region.blocks.size() == kLargestRegion;
  }
  if (!blocked && ahead.size() == 1) region.join = ahead.begin()->second;
  return region;
}

}  // namespace plumb::check
