#include "analysis/block/block_run.hpp"

#include <utility>

namespace plumb::check {
namespace {

constexpr int kTripsTrusted = 2;
constexpr uint32_t kFirstBytes = 16;  // All that is sure of a tile whose shape is in a map or a descriptor.

}  // namespace

BlockRun::BlockRun(Program& program, const Trial& trial, size_t budget)
    : program_(program),
      kernel_(program.kernel),
      clocks_((trial.threads() + kLanes - 1) / kLanes),
      memory_(program, clocks_),
      barriers_(program, clocks_, trial) {
  for (warp_ = 0; warp_ < clocks_.size(); ++warp_) {
    warps_.push_back({WarpValues(program, trial, warp_)});
    schedule({0, barriers_.alive(warp_)});
  }
  // Each warp has its own share, so that one in a long loop leaves the others theirs.
  std::vector<size_t> spent(warps_.size());
  for (bool going = true; going && !refused_;) {
    kernel_.deadline.check();
    for (warp_ = 0; warp_ < warps_.size(); ++warp_) {
      auto& ready = warps_[warp_].ready;
      for (steps_ = spent[warp_]; !ready.empty() && steps_ < budget;) run(ready.extract(ready.begin()).mapped());
      spent[warp_] = steps_;
    }
    const std::vector<Barriers::Arrival> released = barriers_.release(++time_);
    for (const Barriers::Arrival& arrival : released) {
      const uint32_t block = kernel_.events[arrival.event].block;
      const std::vector<uint32_t>& events = program.code[block].events;
      warp_ = arrival.warp;
      warps_[warp_].repeats.clear();
      schedule({block, arrival.lanes,
                static_cast<uint32_t>(std::ranges::upper_bound(events, arrival.event) - events.begin() + 1)});
    }
    going = !released.empty();
  }
}

// Lanes that go round a loop wait for those that are still in it.
void BlockRun::schedule(Group group, bool goes_round) {
  if (group.lanes == 0) return;
  const Loops& loops = program_.loops;
  const uint64_t place = goes_round ? (uint64_t{loops.end[group.block]} << 32) - 1 - loops.position[group.block]
                                    : uint64_t{loops.position[group.block]} << 32 | group.next;
  warps_[warp_].ready.try_emplace(place, group).first->second.lanes |= group.lanes;
}

void BlockRun::run(Group group) {
  const Program::Code& code = program_.code[group.block];
  refused_ = refused_ || code.doomed;
  if (group.next == 0) values().compute(group.block, group.lanes);
  steps_ += 4 + (group.next == 0 ? code.nodes.size() + code.phis.size() : 0);
  for (size_t i = std::max(group.next, 1U) - 1; i < code.events.size() && group.lanes != 0; ++i, ++steps_) {
    const Event& event = kernel_.events[code.events[i]];
    const uint32_t sure = event.guard ? values().where(event.guard, true, group.lanes) : group.lanes;
    const uint32_t maybe = event.guard ? group.lanes & ~values().where(event.guard, false, group.lanes) : group.lanes;
    if (maybe == 0) continue;
    ++time_;
    if (!event.access) {
      group.lanes &= ~synchronise(code.events[i], sure, maybe);
    } else if (event.access->unknown) {
      group.lanes &= ~maybe;
    } else {
      access(code.events[i], sure);
    }
  }
  if (group.lanes != 0 && !code.doomed && !ends_unseen(kernel_.flow, group.block)) leave(group.block, group.lanes);
}

// Returns the lanes that stop here. What may have happened is taken to have, since that only adds order.
uint32_t BlockRun::synchronise(uint32_t index, uint32_t sure, uint32_t maybe) {
  const Event& event = kernel_.events[index];
  const uint32_t lane = std::countr_zero(maybe);
  const WarpValues::Value &a = values()[event.a], &b = values()[event.b];
  const bool known = (a.known & b.known) >> lane & 1;
  switch (event.sync()) {
    case Sync::kBarrierSync:
      if (known && sure == maybe) barriers_.wait(a[lane] % 16, {warp_, sure, index, static_cast<uint32_t>(b[lane])});
      return maybe;
    case Sync::kBarrierArrive:
      if (!known || sure != maybe) return maybe;
      barriers_.arrive(a[lane] % 16, warp_, time_);
      break;
    case Sync::kMbarrierTest:
      memory_.test_mbarrier(warp_, time_);
      [[fallthrough]];
    case Sync::kClusterWait:
      clocks_[warp_].unsure = UINT32_MAX;
      break;
    case Sync::kMbarrierExpect:
      memory_.expect_bytes(b.known >> lane & 1 ? b[lane] : SharedMemory::kBytes);
      break;
    case Sync::kProxyFence:
      memory_.fence(warp_, time_);
      break;
    case Sync::kCommitCopies:
    case Sync::kCommitBulk:
      memory_.commit(warp_, event.is(Sync::kCommitBulk));
      break;
    case Sync::kWaitCopies:
    case Sync::kWaitBulk:
      memory_.wait(warp_, event.is(Sync::kWaitBulk), known ? a[lane] : 0, time_);
      break;
    default:
      memory_.signal(warp_, time_);
  }
  return 0;
}

void BlockRun::access(uint32_t index, uint32_t lanes) {
  const Event& event = kernel_.events[index];
  const Access& access = *event.access;
  const Touching touching = program_.touching[index];
  // On later trips it may have run past its array, since their number is a guess.
  if (program_.runs_on[index] && ++warps_[warp_].repeats[index] > kTripsTrusted) return;
  const WarpValues::Value &address = values()[event.a], &high = values()[event.b], &data = values()[event.data];
  const bool generic = access.space == Space::kGeneric, sass = kernel_.module.sass;
  const bool guessed = program_.dependence.has(event.data, Dependence::kUnstated);
  lanes &= address.known & high.known & low_mask(access.lanes);
  if (address.same && touching != Touching::kWrite) lanes &= -lanes;
  for (; lanes; lanes &= lanes - 1) {
    const uint32_t lane = std::countr_zero(lanes);
    const uint64_t at = generic && !sass ? address[lane] - kSharedWindow : address[lane] & UINT32_MAX;
    if (at >= SharedMemory::kBytes || (generic && sass && high[lane] != kWindowWord)) continue;
    const bool has_data = event.data && data.known >> lane & 1 && !guessed;
    uint32_t size = std::min<uint32_t>(access.alignment, access.use <= Use::kStore ? UINT16_MAX : kFirstBytes);
    if (touching == Touching::kOperand) size = kFirstBytes;
    if (access.bulk && has_data) size = std::min<uint64_t>(data[lane], SharedMemory::kBytes);
    if (touching == Touching::kFill) {
      if (!program_.dependence.has(event.a, Dependence::kUnstated))
        memory_.fill(index, at, has_data ? std::optional(size) : std::nullopt);
      continue;
    }
    const auto thread = static_cast<uint16_t>(warp_ * kLanes + lane);
    memory_.touch({index, time_, clocks_[warp_].unsure, thread, 0, has_data}, at, size,
                  data[lane] & low_mask(8 * static_cast<int>(std::min(size, 4U))));
    steps_ += (size + 4) / 16 + lane % 2;
  }
}

void BlockRun::leave(uint32_t block, uint32_t lanes) {
  const auto edges = kernel_.flow.out(block);
  const BlockValues& ending = kernel_.values[block];
  const bool conditional = !edges.empty() && edges.back().when == Edge::kIfNotTaken;
  const auto targets = edges.first(edges.size() - conditional);
  const bool traps = ends_in_trap(kernel_.flow.blocks[block]);

  uint32_t taking = conditional ? values().where(ending.condition, true, lanes) : lanes;
  uint32_t passing = conditional ? values().where(ending.condition, false, lanes) : 0;
  uint32_t unsure = lanes & ~taking & ~passing;
  // Data is taken to pass the kernel's own checks.
  if (conditional && (traps || (targets.size() == 1 && program_.code[targets[0].to].doomed)))
    passing |= std::exchange(unsure, 0);
  if (conditional && program_.code[edges.back().to].doomed) taking |= std::exchange(unsure, 0);

  if (conditional) take(edges.back(), passing);
  if (targets.empty()) {
    refused_ = refused_ || (traps && taking != 0);
    return barriers_.exit(warp_, taking);
  }
  if (targets.size() == 1) take(targets[0], std::exchange(taking, 0));
  for (const WarpValues::Value& arm = values()[ending.selector]; taking; taking &= taking - 1) {
    const uint32_t lane = std::countr_zero(taking);
    const bool known = ending.selector && arm.known >> lane & 1 && arm[lane] < targets.size();
    known ? take(targets[arm[lane]], 1U << lane) : void(unsure |= 1U << lane);
  }
  if (unsure) skip(block, unsure);
}

void BlockRun::take(const Edge& edge, uint32_t lanes) {
  if (lanes == 0) return;
  values().cross(edge, lanes);
  schedule({edge.to, lanes}, edge.retreats() && program_.loops.contains(edge.to, edge.from));
}

void BlockRun::skip(uint32_t block, uint32_t lanes) {
  const Region& region = program_.region_after(block);
  steps_ += region.blocks.size();
  if (region.join == kNone) return;
  for (const uint32_t skipped : region.blocks) {
    const Program::Code& code = program_.code[skipped];
    values().forget(code.phis, lanes);
    values().forget(code.nodes, lanes);
    steps_ += (code.phis.size() + code.nodes.size()) / 4;
  }
  values().forget(program_.code[region.join].phis, lanes);
  ++time_;
  if (region.may_wait) {
    clocks_[warp_].unsure = UINT32_MAX;
    memory_.test_mbarrier(warp_, time_);
  }
  if (region.fences) memory_.fence(warp_, time_);
  for (const bool bulk : {false, true}) {
    if (region.moves_copies) memory_.lose_track(warp_, bulk, time_);
  }
  schedule({region.join, lanes}, program_.loops.contains(region.join, block));
}

}  // namespace plumb::check
