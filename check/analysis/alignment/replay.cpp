#include "analysis/alignment/replay.hpp"

#include <set>
#include <tuple>
#include <utility>

namespace plumb::check {
namespace {

// Samples for what no fact fixes.
struct Trial {
  uint64_t in_address;  // the inputs that addresses depend on
  uint64_t elsewhere;   // the other inputs
  uint64_t opaque;      // integers that the kernel computes in ways that are not followed
};

constexpr Trial kTrials[] = {{0x1000, 0x1000, 0}, {0x100, 8, 4}, {0x100, 1, 1}, {0x100, 0, 0x100}};
constexpr int kSampleAlignmentBits = 8;
constexpr size_t kStepsPerTrial = 40000, kStepsPerInstruction = 4, kStepsPerRun = 3000;

constexpr uint32_t kFarthestBlock = 0x1000, kGridSize = 2 * kFarthestBlock, kLargestCluster = 8, kMultiprocessors = 64;
constexpr size_t kMaxCases = 16, kRunsPerCase = 4;

struct Run {
  std::array<uint32_t, 3> thread{}, block{};
  std::array<uint32_t, 3> block_size{};
  bool in_first_cluster = false;  // otherwise each block is a cluster of its own
};

bool is_settled(const Suspect& suspect) { return suspect.varies || (suspect.known_fault && suspect.witness); }

class Replay {
 public:
  Replay(const Values& values, std::span<Suspect> suspects)
      : values_(values), kernel_(values.kernel), graph_(kernel_.graph), flow_(kernel_.flow), suspects_(suspects) {
    select_code();
    choose_runs();
  }

  void run_all() {
    for (const Trial& trial : kTrials) {
      begin(trial);
      if (run_each(near_runs_) || run_each(far_runs_)) return;
    }
    for (const uint64_t value : cases()) {
      begin({0x100, value, value});
      if (run_each(std::span(near_runs_).first(std::min(kRunsPerCase, near_runs_.size())))) return;
    }
  }

 private:
  struct Code {
    bool useful = false;  // a suspect lies ahead
    size_t visit = 0;     // the number of the latest
    std::vector<NodeId> phis, nodes;
    std::vector<uint32_t> suspects;
  };

  void begin(const Trial& trial) {
    kernel_.deadline.check();
    trial_ = trial;
    first_residue_.assign(suspects_.size(), kNone);
  }

  // Returns whether nothing is left to find.
  bool run_each(std::span<const Run> runs) {
    size_t budget = kStepsPerTrial + kStepsPerInstruction * flow_.instruction_count;
    for (size_t i = 0; i < runs.size() && budget > 0; ++i) {
      run_ = runs[i];
      budget -= std::min(budget, run());
      if (std::ranges::all_of(suspects_, is_settled)) return true;
    }
    return false;
  }

  // The values that lead to the arms of a switch, whether it became a table or comparisons.
  std::set<uint64_t> cases() const {
    std::set<uint64_t> values;
    for (NodeId id = 1; id < graph_.size() && values.size() < kMaxCases; ++id) {
      const Node& node = graph_[id];
      const Op tested = graph_[node.a].op;
      if (used_[id] && node.op == Op::kEqual && (tested == Op::kArgument || tested == Op::kLoad) &&
          graph_.is_constant(node.b) && graph_[node.b].value > 1)
        values.insert(graph_[node.b].value);
    }
    uint64_t arms = 0;
    for (uint32_t block = 0; block < flow_.blocks.size(); ++block) {
      if (code_[block].useful && kernel_.values[block].selector) arms += flow_.out(block).size();
    }
    for (uint64_t value = 2; value <= arms && values.size() < kMaxCases; ++value) values.insert(value);
    return values;
  }

  void select_code() {
    code_.resize(flow_.blocks.size());
    std::vector<NodeId> roots;
    std::vector<uint32_t> pending;
    for (uint32_t i = 0; i < suspects_.size(); ++i) {
      const Event& event = *suspects_[i].event;
      roots.push_back(event.a);
      code_[event.block].suspects.push_back(i);
      pending.push_back(event.block);
    }
    in_address_ = graph_.slice(roots);
    for (const Suspect& suspect : suspects_) roots.push_back(suspect.event->guard);
    while (!pending.empty()) {
      const uint32_t block = pending.back();
      pending.pop_back();
      if (std::exchange(code_[block].useful, true)) continue;
      roots.insert(roots.end(), {kernel_.values[block].condition, kernel_.values[block].selector});
      for (const uint32_t edge : flow_.in(block)) pending.push_back(flow_.edges[edge].from);
    }
    used_ = graph_.slice(std::move(roots));
    concrete_.resize(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      concrete_[id] = graph_[id].bits;
      if (!used_[id] || graph_.is_constant(id)) continue;
      (graph_[id].op == Op::kPhi ? code_[graph_[id].block].phis : code_[graph_[id].block].nodes).push_back(id);
      ++size_;
    }
    trusted_ = concrete_;
    guessed_.resize(graph_.size());
    tests_phase_.resize(graph_.size());
    for (const Event& event : kernel_.events) {
      if (event.is(Sync::kMbarrierTest)) tests_phase_[event.result] = true;
    }
  }

  void choose_runs() {
    std::vector<uint32_t> threads{1, 2, 3, 4, 8, 16, 32, 64, 128};
    std::array<bool, kWindow> uses{};
    for (NodeId id = 1; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (used_[id] && node.op == Op::kSymbol && node.index < kWindow) uses[node.index] = true;
      // The threads that the kernel singles out.
      if (used_[id] && is_comparison(node.op) && graph_[node.a].per_thread && graph_.is_constant(node.b) &&
          threads.size() < 32) {
        const uint64_t bound = graph_[node.b].value;
        if (bound < 1024) threads.push_back(graph_[node.a].op == Op::kShiftRight ? bound * 32 : bound);
      }
    }
    for (uint32_t x = 5; x < 256; x += x < 34 ? 1 : 31) threads.push_back(x);

    const auto& required = kernel_.block_shape.size;
    const uint32_t limit = kernel_.block_shape.max_threads;
    std::array<uint32_t, 3> size{1, uses[kThreadY] ? std::min(4U, limit) : 1, uses[kThreadZ] && limit >= 8 ? 2U : 1U};
    size[0] = std::max((limit < 1024 ? limit : 512U) / (size[1] * size[2]), 1U);
    if (required[0]) size = required;
    uses[kBlockX] = uses[kBlockX] || uses[kClusterX] || uses[kMultiprocessor];
    uses[kBlockY] = uses[kBlockY] || uses[kClusterY];

    const auto add = [&]() -> Run& { return near_runs_.emplace_back(Run{.block_size = size}); };
    add();
    for (size_t i = 0; i < threads.size(); ++i) {
      if (threads[i] < size[0] && std::count(threads.begin(), threads.begin() + i, threads[i]) == 0)
        add().thread[0] = threads[i];
      for (uint32_t axis = 0; axis < 3 && i < 3; ++axis) {
        const uint32_t index = i + 1;
        if (uses[kBlockX + axis]) add().block[axis] = index;
        if (axis > 0 && uses[kThreadX + axis] && index < size[axis]) add().thread[axis] = index;
      }
      if (i >= 3 && threads[i] < size[0] && uses[kBlockX] && threads[i] % 32 == 0)
        near_runs_.push_back({{threads[i], 0, 0}, {1, 0, 0}, size});
    }
    choose_far_runs(uses, size);
  }

  // A row or a head is often an index divided by a constant. Whatever that is, some power of two gives 1.
  void choose_far_runs(const std::array<bool, kWindow>& uses, const std::array<uint32_t, 3>& size) {
    const uint32_t limit = kernel_.block_shape.max_threads;
    for (uint32_t index = 1; index <= kFarthestBlock; index *= 2) {
      for (uint32_t axis = 0; axis < 3; ++axis) {
        Run far{.block_size = size};
        far.block[axis] = index;
        if (uses[kBlockX + axis] && index >= 4) far_runs_.push_back(far);
        far.in_first_cluster = true;
        const bool ranked = (axis == 0 && uses[kClusterRank]) || (axis < 2 && uses[kInClusterX + axis]);
        if (ranked && index < kLargestCluster) far_runs_.push_back(far);

        Run high{.block_size = size};
        high.thread[axis] = index;
        if (index >= size[axis] && !kernel_.block_shape.size[0]) {  // The block grows, and keeps whole warps.
          high.block_size = {32, 1, 1};
          high.block_size[axis] = axis == 0 ? limit : limit / 32;
        }
        const bool tried = index < std::min(size[axis], axis == 0 ? 256U : 4U);
        if (uses[kThreadX + axis] && !tried && index < high.block_size[axis]) far_runs_.push_back(high);
      }
    }
  }

  uint32_t lane() const {
    return (run_.thread[0] + run_.block_size[0] * (run_.thread[1] + run_.block_size[1] * run_.thread[2])) % 32;
  }

  uint64_t builtin(uint32_t index) const {
    if (index <= kThreadZ) return run_.thread[index];
    if (index == kLane || index == kElected) return index == kLane ? lane() : lane() == 0;
    if (index <= kBlockSizeZ) return run_.block_size[index - kBlockSizeX];
    if (index <= kBlockZ) return run_.block[index - kBlockX];
    if (index <= kGridSizeZ) return kGridSize;
    if (index == kMultiprocessor) return run_.block[0] % kMultiprocessors;
    if (index >= kClusterX) return run_.in_first_cluster ? 0 : run_.block[index - kClusterX];
    if (!run_.in_first_cluster) return 0;
    return index == kClusterRank ? run_.block[0] + run_.block[1] : run_.block[index - kInClusterX];
  }

  // Every value is computed twice: with samples, to steer by, and with only the low bits of those samples, to judge by.
  // So no finding rests on more than "the unknown values are well aligned".
  void set_leaf(NodeId id) {
    const Node& node = graph_[id];
    const KnownBits stated = values_.bits(id);
    uint64_t sample = in_address_[id] ? trial_.in_address : trial_.elsewhere;
    int trusted_bits = kSampleAlignmentBits;
    if (node.op == Op::kSymbol && node.index < kWindow) {
      sample = builtin(node.index);
      const bool is_size = (node.index >= kBlockSizeX && node.index <= kBlockSizeZ) ||
                           (node.index >= kGridSizeX && node.index <= kGridSizeZ);
      trusted_bits = is_size ? std::min(std::countr_zero(sample), 5) : 64;
    } else if (node.op == Op::kSymbol) {
      sample = values_.nominal(id) + (kernel_.variable(id)->space == Space::kShared ? 0x400 : 0x10000);
    } else if (node.op == Op::kArgument) {
      if (node.value == 4 && kernel_.function.parameters[node.index].size == 8) sample = 0;
      // An alignment that is promised is all that may be counted on.
      const Fact* fact = fact_about(node, values_.facts);
      if (fact && fact->bits < kSampleAlignmentBits) sample |= uint64_t{1} << fact->bits;
    } else if (node.op != Op::kLoad || node.points_to == kAnyStack) {
      return set_opaque(id);
    }
    sample = (sample & ~stated.zero) | stated.one;
    const KnownBits low = KnownBits::congruent(node.width, trusted_bits, sample);
    concrete_[id] = KnownBits::constant(sample);
    trusted_[id] = {low.zero | stated.zero, low.one | stated.one};
  }

  // An integer gets one value, so that all tests of it agree. A condition stays open until a branch needs it.
  void set_opaque(NodeId id) {
    const Node& node = graph_[id];
    const KnownBits stated = values_.bits(id);
    concrete_[id] = trusted_[id] = stated;
    // Every phase of an mbarrier ends in time, and warps stay together.
    const bool foreseen = tests_phase_[id] || (node.op == Op::kOpaque && node.index != kUnknownIfConverged);
    guessed_[id] = !stated.is_constant() && !foreseen;
    if (foreseen) {
      concrete_[id] = KnownBits::constant(tests_phase_[id] || node.index == kTrueIfConverged);
    } else if (node.width > 1) {
      const uint64_t sample = node.op == Op::kShuffle ? concrete_[node.a].one : trial_.opaque;
      concrete_[id] = KnownBits::constant((sample & ~stated.zero) | stated.one);
    }
  }

  bool rests_on_guess(const Node& node) const {
    if (node.op == Op::kSelect && is_certain(node.a)) return guessed_[concrete_[node.a].one ? node.b : node.c];
    if (node.width == 1 && (node.op == Op::kAnd || node.op == Op::kOr)) {
      const auto decides = [&](NodeId id) { return is_certain(id) && concrete_[id].one == (node.op == Op::kOr); };
      if (decides(node.a) || decides(node.b)) return false;
    }
    return guessed_[node.a] || guessed_[node.b] || guessed_[node.c];
  }

  bool is_certain(NodeId id) const { return concrete_[id].is_constant() && !guessed_[id]; }

  void evaluate(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::kVoteAll || node.op == Op::kVoteAny) {
      const bool decisive = concrete_[node.a] == KnownBits::constant(node.op == Op::kVoteAny);
      concrete_[id] = decisive ? concrete_[node.a] : node.bits;
      guessed_[id] = !decisive || guessed_[node.a];
      trusted_[id] = guessed_[id] ? node.bits : concrete_[id];
    } else if (is_arithmetic(node.op)) {
      const int from = graph_[node.a].width;
      concrete_[id] = transfer(node.op, node.width, from, concrete_[node.a], concrete_[node.b], concrete_[node.c]);
      guessed_[id] = !concrete_[id].is_constant() || rests_on_guess(node);
      if (!in_address_[id]) return;
      const KnownBits first = node.op == Op::kSelect && !guessed_[node.a] ? concrete_[node.a] : trusted_[node.a];
      trusted_[id] = transfer(node.op, node.width, from, first, trusted_[node.b], trusted_[node.c]);
    } else {
      set_leaf(id);
    }
  }

  // A condition that nothing decides, such as one on floats, goes either way, and then stays that way.
  bool decide(NodeId condition, bool preferred) {
    if (!concrete_[condition].is_constant()) {
      const NodeId positive = graph_.negation_of(condition);
      concrete_[condition] = KnownBits::constant(positive ? !decide(positive, !preferred) : preferred);
      guessed_[condition] = true;
    }
    return concrete_[condition].one;
  }

  const Edge* choose_edge(uint32_t block) {
    const auto edges = flow_.out(block);
    if (edges.empty()) return nullptr;
    if (edges[0].when == Edge::kAlways) {
      if (edges.size() == 1) return edges.data();
      const NodeId selector = kernel_.values[block].selector;
      const KnownBits arm = concrete_[selector];
      return selector && arm.is_constant() && arm.one < edges.size() ? &edges[arm.one] : nullptr;
    }
    noise_ = noise_ * 1664525 + 1013904223;
    const auto leads_on = [&](const Edge& edge, Edge::When when) { return edge.when == when && code_[edge.to].useful; };
    const bool take =
        leads_on(edges.front(), Edge::kIfTaken) && (!leads_on(edges.back(), Edge::kIfNotTaken) || noise_ >> 31);
    if (!decide(kernel_.values[block].condition, take)) return &edges.back();
    return edges.size() == 2 ? edges.data() : nullptr;
  }

  void observe(uint32_t index) {
    Suspect& suspect = suspects_[index];
    const Event& event = *suspect.event;
    if (is_settled(suspect) || lane() >= event.access->lanes ||
        (event.guard && concrete_[event.guard] == KnownBits::constant(0)))
      return;
    const KnownBits address = trusted_[event.a];
    const uint32_t residue = address.one & low_mask(suspect.bits);
    if (address.trailing_known() < suspect.bits) {
      suspect.seen_unknown = true;
      if (residue == 0) return;
    }
    if (first_residue_[index] == kNone) first_residue_[index] = residue;
    if (residue == 0) suspect.seen_aligned = true;
    if (residue != 0 && !suspect.witness) suspect.witness = witness(event);
    suspect.varies = residue != first_residue_[index] && !suspect.seen_unknown;
  }

  Witness witness(const Event& event) const {
    Witness found{run_.thread, run_.block, concrete_[event.a].one & UINT32_MAX};
    const std::vector<NodeId> sources = graph_.nearest_sources({event.a});
    for (const NodeId id : sources) {
      const Node& node = graph_[id];
      // A pointer is one value, and only its low word bears on alignment.
      const auto ends_in_it = [&](NodeId pair) {
        return graph_[pair].op == Op::kPack && graph_[pair].width == 64 && graph_[pair].b == id;
      };
      const bool high_word =
          std::ranges::any_of(sources, ends_in_it) ||
          (node.op == Op::kArgument && node.value == 4 && kernel_.function.parameters[node.index].size == 8);
      if ((node.op == Op::kArgument || node.op == Op::kLoad) && !high_word)
        found.inputs.emplace_back(id, concrete_[id].one);
    }
    std::sort(found.inputs.begin(), found.inputs.end());
    return found;
  }

  bool has_rival(NodeId phi, const Edge& taken) const {
    const auto inputs = graph_.inputs(phi);
    return std::ranges::any_of(flow_.in(taken.to), [&](uint32_t number) {
      const Edge& other = flow_.edges[number];
      return other.retreats() == taken.retreats() &&
             inputs[kernel_.input_position(other)] != inputs[kernel_.input_position(taken)];
    });
  }

  // Two guesses may exclude each other, and a register may then hold what the compiler left in it for a path that no
  // thread takes. So a value that a guess picked is good to steer by, but not to judge by.
  void cross(const Edge& edge) {
    const uint32_t fork = edge.retreats() ? edge.to : flow_.blocks[edge.to].dominator;
    const bool after_guess = latest_guess_ >= code_[fork].visit;
    const auto& phis = code_[edge.to].phis;
    incoming_.clear();
    for (const NodeId phi : phis) {
      const NodeId input = graph_.inputs(phi)[kernel_.input_position(edge)];
      const KnownBits unknown = KnownBits::unknown(graph_[phi].width);
      if (!input) {
        incoming_.emplace_back(unknown, unknown, true);
      } else if (after_guess && has_rival(phi, edge)) {
        incoming_.emplace_back(concrete_[input], values_.bits(phi), true);
      } else {
        incoming_.emplace_back(concrete_[input], trusted_[input], guessed_[input]);
      }
    }
    for (size_t i = 0; i < phis.size(); ++i)
      std::tie(concrete_[phis[i]], trusted_[phis[i]], guessed_[phis[i]]) = incoming_[i];
  }

  // Returns the steps taken.
  size_t run() {
    size_t steps = 0;
    for (uint32_t block = 0; steps < kStepsPerRun + 4 * size_;) {
      Code& code = code_[block];
      code.visit = ++visits_;
      for (const NodeId id : code.nodes) evaluate(id);
      for (const uint32_t suspect : code.suspects) observe(suspect);
      steps += 1 + code.nodes.size() + code.phis.size() + code.suspects.size();
      const Edge* edge = choose_edge(block);
      if (!edge || !code_[edge->to].useful) break;
      const BlockValues& branch = kernel_.values[block];
      const auto is_useful = [&](const Edge& way) { return code_[way.to].useful; };
      if ((guessed_[branch.condition] || guessed_[branch.selector]) &&
          std::ranges::count_if(flow_.out(block), is_useful) > 1)
        latest_guess_ = visits_;
      cross(*edge);
      block = edge->to;
    }
    return steps;
  }

  const Values& values_;
  const Kernel& kernel_;
  const Graph& graph_;
  const Flow& flow_;
  std::span<Suspect> suspects_;
  std::vector<Code> code_;
  std::vector<bool> in_address_, used_, tests_phase_;
  size_t size_ = 0;
  std::vector<Run> near_runs_, far_runs_;

  Trial trial_{};
  Run run_;
  uint32_t noise_ = 1;
  std::vector<KnownBits> concrete_, trusted_;
  std::vector<uint8_t> guessed_;          // the concrete value rests on an opaque one
  size_t visits_ = 0, latest_guess_ = 0;  // visits to blocks are numbered through all runs
  std::vector<std::tuple<KnownBits, KnownBits, bool>> incoming_;
  std::vector<uint32_t> first_residue_;
};

}  // namespace

void replay(const Values& values, std::span<Suspect> suspects) {
  if (!suspects.empty()) Replay(values, suspects).run_all();
}

}  // namespace plumb::check
