#include "analysis/replay.hpp"

#include <tuple>
#include <utility>

namespace plumb::check {
namespace {

// Samples for what no fact fixes: one for the values that addresses depend on, one for the rest.
struct Trial {
  uint64_t in_address;
  uint64_t elsewhere;
};

constexpr Trial kTrials[] = {{0x1000, 0x1000}, {0x100, 8}, {0x100, 1}, {0x100, 0}};
constexpr int kSampleAlignmentBits = 8;
constexpr size_t kStepsPerTrial = 40000, kStepsPerInstruction = 4, kStepsPerRun = 3000;

struct Run {
  std::array<uint32_t, 3> thread{}, block{};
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
      trial_ = trial;
      first_residue_.assign(suspects_.size(), kNone);
      size_t budget = kStepsPerTrial + kStepsPerInstruction * flow_.instruction_count;
      for (size_t i = 0; i < runs_.size() && budget > 0; ++i) {
        run_ = runs_[i];
        budget -= std::min(budget, run());
        if (std::ranges::all_of(suspects_, is_settled)) return;
      }
      kernel_.deadline.check();
    }
  }

 private:
  struct Code {
    bool useful = false;  // a suspect lies ahead
    std::vector<NodeId> phis, nodes;
    std::vector<uint32_t> suspects;
  };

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
      roots.push_back(kernel_.values[block].condition);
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

    const auto& required = kernel_.function.block_size;
    const uint32_t limit = kernel_.function.max_threads;
    block_size_[1] = uses[kThreadY] ? std::min(4U, limit) : 1;
    block_size_[2] = uses[kThreadZ] && limit >= 8 ? 2 : 1;
    block_size_[0] = std::max(std::min(limit, limit < 1024 ? limit : 512U) / (block_size_[1] * block_size_[2]), 1U);
    if (required[0]) block_size_ = required;

    runs_.emplace_back();
    for (size_t i = 0; i < threads.size(); ++i) {
      if (threads[i] < block_size_[0] && std::count(threads.begin(), threads.begin() + i, threads[i]) == 0)
        runs_.push_back({{threads[i], 0, 0}});
      for (uint32_t axis = 0; axis < 3 && i < 3; ++axis) {
        const uint32_t index = i + 1;
        if (uses[kBlockX + axis]) runs_.emplace_back().block[axis] = index;
        if (axis > 0 && uses[kThreadX + axis] && index < block_size_[axis]) runs_.emplace_back().thread[axis] = index;
      }
      if (i >= 3 && threads[i] < block_size_[0] && uses[kBlockX] && threads[i] % 32 == 0)
        runs_.push_back({{threads[i], 0, 0}, {1, 0, 0}});
    }
  }

  uint32_t lane() const {
    return (run_.thread[0] + block_size_[0] * (run_.thread[1] + block_size_[1] * run_.thread[2])) % 32;
  }

  uint64_t builtin(uint32_t index) const {
    if (index <= kThreadZ) return run_.thread[index];
    if (index == kLane || index == kElected) return index == kLane ? lane() : lane() == 0;
    if (index <= kBlockSizeZ) return block_size_[index - kBlockSizeX];
    if (index <= kBlockZ) return run_.block[index - kBlockX];
    return index == kClusterRank ? 0 : 0x100;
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
      const bool is_size = (node.index >= kBlockSizeX && node.index <= kBlockSizeZ) || node.index >= kGridSizeX;
      trusted_bits = !is_size || node.index == kClusterRank ? 64 : std::min(std::countr_zero(sample), 5);
    } else if (node.op == Op::kSymbol) {
      sample = values_.nominal(id) + (kernel_.variable(id)->space == Space::kShared ? 0x400 : 0x10000);
    } else if (node.op == Op::kArgument) {
      if (node.value == 4 && kernel_.function.parameters[node.index].size == 8) sample = 0;
      // An alignment that is promised is all that may be counted on.
      const Fact* fact = fact_about(node, values_.facts);
      if (fact && fact->bits < kSampleAlignmentBits) sample |= uint64_t{1} << fact->bits;
    } else if (node.op != Op::kLoad || node.points_to == kAnyStack) {
      concrete_[id] = trusted_[id] = stated;
      return;
    }
    sample = (sample & ~stated.zero) | stated.one;
    const KnownBits low = KnownBits::congruent(node.width, trusted_bits, sample);
    concrete_[id] = KnownBits::constant(sample);
    trusted_[id] = {low.zero | stated.zero, low.one | stated.one};
  }

  void evaluate(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::kVoteAll || node.op == Op::kVoteAny) {
      const bool decisive = concrete_[node.a] == KnownBits::constant(node.op == Op::kVoteAny);
      concrete_[id] = trusted_[id] = decisive ? concrete_[node.a] : node.bits;
    } else if (is_arithmetic(node.op)) {
      const int from = graph_[node.a].width;
      concrete_[id] = transfer(node.op, node.width, from, concrete_[node.a], concrete_[node.b], concrete_[node.c]);
      if (!in_address_[id]) return;
      const KnownBits first = node.op == Op::kSelect ? concrete_[node.a] : trusted_[node.a];
      trusted_[id] = transfer(node.op, node.width, from, first, trusted_[node.b], trusted_[node.c]);
    } else {
      set_leaf(id);
    }
  }

  // A condition that nothing decides, such as one on floats, goes either way, and then stays that way.
  bool decide(NodeId condition, bool preferred) {
    if (!concrete_[condition].is_constant()) {
      concrete_[condition] = KnownBits::constant(preferred);
      if (const NodeId positive = graph_.negation_of(condition))
        concrete_[condition] = KnownBits::constant(!decide(positive, !preferred));
    }
    return concrete_[condition].one;
  }

  const Edge* choose_edge(uint32_t block) {
    const auto edges = flow_.out(block);
    if (edges.empty()) return nullptr;
    if (edges[0].when == Edge::kAlways)
      return edges.size() == 1 ? edges.data() : nullptr;  // A jump table is not followed.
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
    std::vector<NodeId> seen{event.a};
    for (size_t i = 0; i < seen.size() && i < 128; ++i) {
      const Node& node = graph_[seen[i]];
      const bool high_word =
          node.op == Op::kArgument && node.value == 4 && kernel_.function.parameters[node.index].size == 8;
      if ((node.op == Op::kArgument && !high_word) || node.op == Op::kLoad)
        found.inputs.emplace_back(seen[i], concrete_[seen[i]].one);
      graph_.for_operands(seen[i], [&](NodeId operand) {
        if (std::ranges::find(seen, operand) == seen.end()) seen.push_back(operand);
      });
    }
    std::sort(found.inputs.begin(), found.inputs.end());
    return found;
  }

  // Returns the steps taken.
  size_t run() {
    size_t steps = 0;
    for (uint32_t block = 0; steps < kStepsPerRun + 4 * size_;) {
      const Code& code = code_[block];
      for (const NodeId id : code.nodes) evaluate(id);
      for (const uint32_t suspect : code.suspects) observe(suspect);
      steps += 1 + code.nodes.size() + code.phis.size() + code.suspects.size();
      const Edge* edge = choose_edge(block);
      if (!edge || !code_[edge->to].useful) break;
      block = edge->to;

      const auto& phis = code_[block].phis;
      incoming_.clear();
      for (const NodeId phi : phis) {
        const NodeId input = graph_.inputs(phi)[kernel_.input_position(*edge)];
        const KnownBits unknown = KnownBits::unknown(graph_[phi].width);
        incoming_.emplace_back(input ? concrete_[input] : unknown, input ? trusted_[input] : unknown);
      }
      for (size_t i = 0; i < phis.size(); ++i) std::tie(concrete_[phis[i]], trusted_[phis[i]]) = incoming_[i];
    }
    return steps;
  }

  const Values& values_;
  const Kernel& kernel_;
  const Graph& graph_;
  const Flow& flow_;
  std::span<Suspect> suspects_;
  std::vector<Code> code_;
  std::vector<bool> in_address_, used_;
  size_t size_ = 0;
  std::vector<Run> runs_;
  std::array<uint32_t, 3> block_size_{};

  Trial trial_{};
  Run run_;
  uint32_t noise_ = 1;
  std::vector<KnownBits> concrete_, trusted_;
  std::vector<std::pair<KnownBits, KnownBits>> incoming_;
  std::vector<uint32_t> first_residue_;
};

}  // namespace

void replay(const Values& values, std::span<Suspect> suspects) {
  if (!suspects.empty()) Replay(values, suspects).run_all();
}

}  // namespace plumb::check
