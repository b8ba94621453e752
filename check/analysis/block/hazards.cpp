#include "analysis/block/hazards.hpp"

#include "analysis/block/block_run.hpp"
#include "analysis/values/origin.hpp"

namespace plumb::check {
namespace {

constexpr size_t kStepsPerWarp = 2000, kPassesPerWarp = 4, kMostSlots = 1 << 19;
constexpr uint32_t kNeighbourBytes = 16, kEventsSearched = 256;
// Sizes that give a tiled loop a few trips, a block several ragged ones, a plain loop a few, and an unrolled one its
// last.
constexpr uint32_t kSizes[] = {96, 600, 3, 8};

// Cooperative groups read all three indices, whatever the shape, but only to rank the threads or to find the first.
bool has_rows(const Graph& graph) {
  if (!graph.reads(kThreadY) || !graph.reads(kThreadZ)) return graph.reads(kThreadY) || graph.reads(kThreadZ);
  const auto is = [&](NodeId id, Builtin builtin) { return graph[id].op == Op::kSymbol && graph[id].index == builtin; };
  const auto ranks = [&](NodeId partner) {
    const Node& node = graph[partner];
    return is(partner, kThreadX) || is(partner, kThreadZ) || is(partner, kBlockSizeX) || is(node.a, kThreadZ) ||
           is(node.b, kThreadZ);
  };
  for (NodeId id = 1; id < graph.size(); ++id) {
    const Node& node = graph[id];
    bool uses_row = false;
    graph.for_operands(id, [&](NodeId operand) { uses_row = uses_row || is(operand, kThreadY); });
    if (uses_row && !ranks(is(node.a, kThreadY) ? node.b : node.a)) return true;
  }
  return false;
}

// One shape if the kernel or a fact gives it, and otherwise two guesses.
std::vector<std::array<uint32_t, 3>> shapes_for(const Kernel& kernel) {
  const BlockShape& block = kernel.block_shape;
  if (block.size[0]) return {block.size};
  const uint32_t threads = block.bounded ? block.max_threads : 256;
  if (has_rows(kernel.graph))
    return threads % 32 == 0 ? std::vector{std::array{16U, threads / 16, 1U}, {32, threads / 32, 1}}
                             : std::vector<std::array<uint32_t, 3>>{};
  if (block.bounded) return {{threads, 1, 1}};
  return {{64, 1, 1}, {threads, 1, 1}};
}

bool has_barrier(const Kernel& kernel) {
  return std::ranges::any_of(kernel.events, [](const Event& event) { return event.is(Sync::kBarrierSync); });
}

// A size or a shape that the kernel was not written for makes one array run over into the next. That is no race.
class Judge {
 public:
  Judge(const Program& program, bool shape_is_guessed)
      : program_(program),
        kernel_(program.kernel),
        origins_(kernel_),
        guessed_(shape_is_guessed),
        limited_(kernel_.flow.blocks.size()) {
    for (uint32_t block = 1; block < limited_.size(); ++block) {
      const uint32_t above = kernel_.flow.blocks[block].dominator;
      limited_[block] =
          limited_[above] || (kernel_.flow.in(block).size() == 1 && limits(kernel_.values[above].condition));
    }
  }

  bool fits(const Trial& trial, const SharedMemory& memory) {
    const bool meets = has_barrier(kernel_);
    bool within_static = true;
    for (uint32_t event = 0; event < kernel_.events.size(); ++event) {
      const SharedMemory::Extent& extent = memory.extent(event);
      if (extent.end == 0) continue;
      const std::optional<SharedMemory::Extent> own = variable_of(event);
      if (own && (extent.lowest < own->lowest || extent.end > own->end)) return false;
      within_static = within_static && (own || extent.end <= kernel_.function.static_shared_end);
    }
    if (!guessed_) return true;
    if (memory.collided()) return false;
    // A kernel that asks for its block's size takes any. Another may be meant for one warp, or for fewer than guessed.
    if (kernel_.graph.reads(kBlockSizeX)) return within_static || (meets && kernel_.function.static_shared_end == 0);
    return memory.spread() &&
           (within_static || (meets && kernel_.function.static_shared_end == 0 && trial.threads() == 2 * kLanes));
  }

  bool is_sure(const Hazard& hazard, const SharedMemory& memory) {
    if (fetches_past_the_end(hazard.event, hazard.other) || fetches_past_the_end(hazard.other, hazard.event))
      return false;
    const uint32_t first = memory.extent(hazard.event).lowest, second = memory.extent(hazard.other).lowest;
    if (std::max(first, second) - std::min(first, second) <= kNeighbourBytes) return true;
    if (variable_of(hazard.event) && variable_of(hazard.other)) return true;
    const Event& lower = kernel_.events[first < second ? hazard.event : hazard.other];
    return !guessed_ && !limited_[lower.block] && !limits(lower.guard) &&
           !program_.dependence.has(lower.a, Dependence::kChosenByUnstated);
  }

 private:
  // A pipelined loop loads its first fragment before it starts, and the next after each trip's last barrier. The last
  // trip's is never used, so what comes after the loop may overwrite it.
  bool fetches_past_the_end(uint32_t read, uint32_t other) const {
    const std::vector<Event>& events = kernel_.events;
    const uint32_t block = events[read].block,
                   loop = kernel_.flow.blocks[block].loop_header ? block : program_.loops.around[block];
    const auto in_loop = [&](uint32_t event) { return program_.loops.contains(loop, events[event].block); };
    if (program_.touching[read] != Touching::kRead || loop == kNone || in_loop(other)) return false;
    const uint32_t start = kernel_.values[loop].first_event;
    uint32_t last_barrier = kNone;
    for (uint32_t event = start; event < std::min<size_t>(events.size(), read + kEventsSearched); ++event) {
      if (events[event].is(Sync::kBarrierSync) && in_loop(event)) last_barrier = event;
    }
    if (last_barrier > read) return false;
    for (uint32_t back = 1; back <= std::min(start, kEventsSearched); ++back) {
      const Event& event = events[start - back];
      if (event.is(Sync::kBarrierSync)) break;
      if (program_.touching[start - back] == Touching::kRead &&
          event.access->alignment == events[read].access->alignment)
        return true;
    }
    return false;
  }

  // A bound on the thread's place in the whole grid is none on an array of the block's.
  bool limits(NodeId condition) const {
    return program_.dependence.has(condition, Dependence::kThread) &&
           !program_.dependence.has(condition, Dependence::kBlock) &&
           program_.dependence.has(condition, Dependence::kUnstated | Dependence::kChosenByUnstated);
  }

  // Only PTX tells one static variable from another.
  std::optional<SharedMemory::Extent> variable_of(uint32_t event) {
    if (kernel_.module.sass) return std::nullopt;
    const auto [entry, added] = bases_.try_emplace(event);
    if (added) entry->second = origins_.of(kernel_.events[event].a);
    const Origin& origin = entry->second;
    const Symbol* symbol = origin.bases.size() == 1 ? kernel_.variable(origin.bases[0]) : nullptr;
    if (!symbol || symbol->space != Space::kShared || symbol->size == 0) return std::nullopt;
    const auto start = static_cast<uint32_t>(kFirstSharedByte + program_.values.nominal(origin.bases[0]));
    return SharedMemory::Extent{start, static_cast<uint32_t>(start + symbol->size)};
  }

  const Program& program_;
  const Kernel& kernel_;
  Origins origins_;
  std::unordered_map<uint32_t, Origin> bases_;  // by event
  bool guessed_;
  std::vector<bool> limited_;  // the blocks that only some threads come to, by a bound that was guessed
};

std::vector<Trial> trials_for(const Program& program, const std::vector<std::array<uint32_t, 3>>& shapes) {
  std::vector<Trial> trials;
  for (const auto& shape : shapes) {
    for (const uint32_t size : std::span(kSizes).first(program.has_sizes ? std::size(kSizes) : 1))
      trials.push_back({shape, size, 1});
    if (program.has_flags) trials.push_back({shape, kSizes[0], 0});
  }
  return trials;
}

// Nothing if the kernel was not written for that launch.
std::optional<std::vector<Hazard>> run_trial(Program& program, Judge& judge, const Trial& trial,
                                             bool shape_is_guessed) {
  if (trial.threads() > kLanes * kLanes || size_t{program.slot_count} * trial.threads() / kLanes > kMostSlots)
    return std::nullopt;
  const BlockRun run(program, trial, kStepsPerWarp + kPassesPerWarp * program.size);
  if (run.refused()) return std::nullopt;
  // Threads that are out of step race as well, but that is not the fault.
  std::vector<Hazard> shown = run.barriers().hazards(!shape_is_guessed);
  if (!shown.empty()) return shown;
  if (!judge.fits(trial, run.memory())) return std::nullopt;
  shown = run.memory().hazards();
  std::erase_if(shown, [&](const Hazard& hazard) { return !judge.is_sure(hazard, run.memory()); });
  return shown;
}

// Rows that are too short put threads into different warps that were meant for one. Longer rows that fit must agree.
void confirm_in_longer_rows(Program& program, Judge& judge, Trial trial, std::vector<Hazard>& shown) {
  while (!shown.empty() && trial.shape[1] % 2 == 0) {
    trial.shape = {2 * trial.shape[0], trial.shape[1] / 2, 1};
    const std::optional<std::vector<Hazard>> again = run_trial(program, judge, trial, true);
    if (again)
      std::erase_if(
          shown, [&](const Hazard& hazard) { return std::ranges::count(*again, hazard.event, &Hazard::event) == 0; });
  }
}

}  // namespace

Hazards::Hazards(const Values& values) {
  if (!is_worth_running(values.kernel)) return;
  program.emplace(values);
  const auto shapes = shapes_for(values.kernel);
  shape_is_guessed = shapes.size() > 1;
  may_be_one_warp = shape_is_guessed && values.kernel.function.warp_barriers && !has_barrier(values.kernel);
  Judge judge(*program, shape_is_guessed);
  std::set<std::pair<Hazard::Kind, uint32_t>> named;
  for (const Trial& trial : trials_for(*program, shapes)) {
    std::vector<Hazard> shown = run_trial(*program, judge, trial, shape_is_guessed).value_or(std::vector<Hazard>{});
    if (shape_is_guessed) confirm_in_longer_rows(*program, judge, trial, shown);
    for (Hazard& hazard : shown) {
      hazard.trial = trial;
      if (named.emplace(hazard.kind, hazard.event).second) found.push_back(hazard);
    }
  }
}

}  // namespace plumb::check
