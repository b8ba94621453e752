#include "rules/common/reach.hpp"

namespace plumb::check {
namespace {

constexpr size_t kConditionsSearched = 32;
constexpr int kBlocksWalked = 256, kLoopsSearched = 4;

}  // namespace

Reach Reaches::of(const Event& event) {
  const auto is_of_launch = [&](const Condition& condition) { return graph_[condition.node].per_launch; };
  return std::ranges::any_of(conditions_.nearest(conditions_.at(event), kConditionsSearched), is_of_launch)
             ? Reach::kSomePaths
             : Reach::kEveryPath;
}

Bypasses::Bypasses(const Values& values, const Paths& unordered)
    : values_(values),
      kernel_(values.kernel),
      unordered_(unordered),
      loops_(kernel_.flow),
      after_wait_(kernel_.flow.blocks.size()),
      after_loop_(kernel_.flow.blocks.size()) {
  std::vector<bool> waits(after_wait_.size());
  for (const Event& event : kernel_.events) {
    if (!holds(event)) continue;
    waits[event.block] = true;
    if (const uint32_t loop = counted_loop_around(event.block); loop != kNone) in_loop_.try_emplace(loop, &event);
  }
  for (uint32_t block = 0; block < waits.size(); ++block) {
    for (const Edge& edge : kernel_.flow.out(block)) {
      if (edge.retreats()) continue;
      if (waits[block] || after_wait_[block]) after_wait_[edge.to] = true;
      if (in_loop_.contains(block) || after_loop_[block]) after_loop_[edge.to] = true;
    }
  }
}

bool Bypasses::holds(const Event& event) const {
  const uint32_t index = &event - kernel_.events.data();
  const bool may_hold = event.is(Sync::kBarrierSync) || event.is(Sync::kMbarrierTest) || event.is(Sync::kClusterWait);
  return event.is(Sync::kGridWait) || (may_hold && unordered_.released(index).none());
}

// A loop that only spins carries no value round.
uint32_t Bypasses::counted_loop_around(uint32_t block) const {
  for (int depth = 0; block != kNone && depth < kLoopsSearched; ++depth, block = loops_.around[block]) {
    for (NodeId phi = kernel_.values[block].first_node; phi < kernel_.values[block].end_phi; ++phi) {
      if (kernel_.flow.blocks[block].loop_header && values_.needed(phi) && kernel_.graph[phi].width > 1) return block;
    }
  }
  return kNone;
}

bool Bypasses::follows_a_wait(const Event& access) const {
  const Event* first = kernel_.events_of(access.block).data();
  const Event* from = &access - std::min<std::ptrdiff_t>(&access - first, kBlocksWalked);
  return after_wait_[access.block] || std::any_of(from, &access, [&](const Event& event) { return holds(event); });
}

const Event* Bypasses::in_skipped_loop(const Event& access) const {
  const Flow& flow = kernel_.flow;
  uint32_t block = access.block;
  for (int walked = 0; block != 0 && after_loop_[access.block] && walked < kBlocksWalked; ++walked) {
    const Edge& edge = flow.edges[unordered_.first_edge(block)];
    block = edge.from;
    if (edge.when == Edge::kAlways || !kernel_.graph[kernel_.values[block].condition].per_launch) continue;
    // The branch is the loop's own test, or its other side leads into the loop.
    for (const Edge& other : flow.out(block)) {
      const auto loop = in_loop_.lower_bound(in_loop_.contains(block) ? block : other.to);
      if (&other == &edge || loop == in_loop_.end()) continue;
      if (loop->first > access.block || loops_.contains(loop->first, access.block)) continue;
      if (loop->first == block || flow.dominates(other.to, loop->first)) return loop->second;
    }
  }
  return nullptr;
}

}  // namespace plumb::check
