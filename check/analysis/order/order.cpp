#include "analysis/order/order.hpp"

namespace plumb::check {
namespace {

constexpr uint32_t kBarrierIds = 16, kClusterId = kBarrierIds;

}  // namespace

Order::Order(const Values& values, const LinearForms& forms)
    : values_(values),
      kernel_(values.kernel),
      forms_(forms),
      origins_(kernel_),
      threads_(values),
      early_(values, threads_, Paths::kUnordered) {
  std::vector<uint32_t> waits;
  for (uint32_t i = 0; i < kernel_.events.size(); ++i) {
    const Event& event = kernel_.events[i];
    if (event.access || !values.reachable(event)) continue;
    const Sync sync = event.sync();
    if (sync == Sync::kBarrierSync || sync == Sync::kBarrierArrive) named_.push_back(i);
    if (sync == Sync::kClusterArrive) cluster_.push_back(i);
    if (sync >= Sync::kMbarrierInit) mbarriers_.push_back(i);
    if (sync == Sync::kBarrierSync || sync == Sync::kWarpSync || sync == Sync::kClusterWait ||
        sync == Sync::kMbarrierTest)
      waits.push_back(i);
  }
  locate_mbarriers();

  for (bool changed = true; changed;) {
    changed = false;
    for (const uint32_t wait : waits) {
      if (early_.released(wait).covers(early_.at(wait))) continue;
      kernel_.deadline.check();
      const ThreadSet escaping = escapes(wait);
      if (early_.released(wait).covers(escaping & early_.at(wait))) continue;
      early_.release(wait, escaping);
      early_addresses_.clear();
      changed = true;
    }
  }
}

const ThreadSet& Order::reaching(uint32_t event) {
  if (early_.at(event) == threads_.all()) return threads_.all();
  if (!all_) all_.emplace(values_, threads_, Paths::kAll);
  return all_->at(event);
}

ThreadSet Order::escapes(uint32_t event) {
  const Sync sync = kernel_.events[event].sync();
  if (sync == Sync::kMbarrierTest) return escapes_mbarrier(event);
  if (sync == Sync::kWarpSync) return escapes_warp(event);
  if (sync == Sync::kClusterWait) return escapes_cluster(event);
  if (!has_known_id(event) && falls_short_under_any_id(event)) return {};
  ThreadSet escaping;
  for (uint32_t id = 0; id < kBarrierIds; ++id) {
    if (values_.bits(kernel_.events[event].a).may_be(id)) escaping |= escapes_named(event, id);
  }
  return escaping;
}

// A barrier holds if one of the threads that it needs never comes to it unordered. Call that thread a keeper.
ThreadSet Order::escapes_warp(uint32_t event) {
  const ThreadSet keepers = staying(event, reaching(event) - early_.at(event));
  if (keepers.none()) return threads_.all();
  const NodeId operand = kernel_.events[event].a;
  ThreadSet escaping;
  for (ThreadSet rest = threads_.all(); rest.any();) {
    const KnownBits mask = operand ? threads_.value(operand, rest.first()) : KnownBits{};
    const ThreadSet group = operand ? threads_.alike(operand, rest.first()) : rest;
    escaping |= group - (keepers & ThreadSet::lanes(mask.maximum())).whole_warps();
    rest -= group;
  }
  // A lane that is picked by the thread's rank in the block is known only of the first row and the samples.
  return ThreadSet::range(kRowThreads, 2 * kRowThreads).covers(escaping & early_.at(event)) ? ThreadSet{} : escaping;
}

bool Order::has_known_id(uint32_t event) const {
  const NodeId operand = kernel_.events[event].a;
  return values_.bits(operand).is_constant() || threads_.decides(operand);
}

// Where the id changes with the stage, it is not known who meets whom. But the unordered threads may be too few.
bool Order::falls_short_under_any_id(uint32_t event) {
  const Event& barrier = kernel_.events[event];
  const KnownBits count = values_.bits(barrier.b);
  if (!barrier.b || !count.is_constant()) return false;
  ThreadSet users;
  for (uint32_t id = 0; id < kBarrierIds; ++id) {
    if (!values_.bits(barrier.a).may_be(id)) continue;
    ThreadSet early;
    for (const uint32_t other : named_) early |= early_.at(other) & with_id(other, id);
    if (early.count_in_first_row() >= count.one || !ThreadSet::range(0, kRowThreads).covers(early)) return false;
    users |= users_of(id);
  }
  // If the barrier may be for the whole block, those that have exited count as arrived.
  return users.count_in_first_row() >= count.one && users != threads_.all();
}

ThreadSet Order::with_id(uint32_t event, uint32_t id) {
  const NodeId operand = kernel_.events[event].a;
  if (!values_.bits(operand).may_be(id)) return {};
  return threads_.decides(operand) ? threads_.where(operand, id) : threads_.all();
}

// For each event, how often the thread has been at that barrier before: the fewest times for a named barrier.
// ptxas puts each half of the cluster barrier under a condition, so there it is the most times.
const std::vector<uint32_t>& Order::turns(uint32_t id) {
  std::vector<uint32_t>& turns = turns_[id];
  if (!turns.empty()) return turns;
  turns.resize(kernel_.events.size());
  const Flow& flow = kernel_.flow;
  std::vector<uint32_t> after(flow.blocks.size());
  for (uint32_t block = 1; block < flow.blocks.size(); ++block) {
    std::optional<uint32_t> before;
    for (const uint32_t number : flow.in(block)) {
      const Edge& edge = flow.edges[number];
      if (edge.retreats() || !values_.possible(edge)) continue;
      const uint32_t other = after[edge.from];
      before = id == kClusterId ? std::max(before.value_or(0), other) : std::min(before.value_or(kNone), other);
    }
    after[block] = before.value_or(0);
    std::unordered_map<NodeId, uint32_t> under_guard;
    for (const Event& event : kernel_.events_of(block)) {
      if (event.access) continue;
      turns[&event - kernel_.events.data()] = after[block] + under_guard[event.guard];
      const bool named = event.is(Sync::kBarrierSync) || event.is(Sync::kBarrierArrive);
      if (id == kClusterId) after[block] += event.is(Sync::kClusterWait);
      if (named && values_.bits(event.a) == KnownBits::constant(id))
        ++(event.guard ? under_guard[event.guard] : after[block]);
    }
  }
  return turns;
}

const ThreadSet& Order::users_of(uint32_t id) {
  const auto [entry, added] = users_.try_emplace(id);
  for (size_t i = 0; added && i < named_.size(); ++i) entry->second |= reaching(named_[i]) & with_id(named_[i], id);
  return entry->second;
}

ThreadSet Order::escapes_named(uint32_t event, uint32_t id) {
  const ThreadSet users = with_id(event, id), here = reaching(event) & users;
  ThreadSet early = early_.at(event) & users, all = here;
  if (early.none()) return {};
  // Threads that never come here meet these at another instruction, on their same turn.
  if (here != threads_.all() && here != users_of(id) && has_known_id(event)) {
    const std::vector<uint32_t>& turn = turns(id);
    for (const uint32_t other : named_) {
      if (turn[other] < turn[event] && !early_.in_loop(kernel_.events[other].block)) continue;
      const ThreadSet elsewhere = with_id(other, id) - here;
      if (elsewhere.none()) continue;
      early |= early_.at(other) & elsewhere;
      all |= reaching(other) & elsewhere;
    }
  }
  // With no launch bound, a set that runs to the last possible thread has no known size.
  const NodeId count = kernel_.events[event].b;
  const size_t early_count = early.count_in_first_row();
  const bool enough = count && values_.bits(count).is_constant() && !early.has(kRowThreads - 1) &&
                      early_count >= values_.bits(count).one;
  // A thread that has exited counts as arrived, unless the barrier is for only a part of the block.
  const ThreadSet keepers = count && all != threads_.all() ? all - early : staying(event, all - early);
  if (!count) note_reliance(event, keepers);
  return enough || keepers.none() ? users : ThreadSet{};
}

ThreadSet Order::escapes_cluster(uint32_t event) {
  const std::vector<uint32_t>& turn = turns(kClusterId);
  ThreadSet early, all;
  for (const uint32_t arrival : cluster_) {
    if (turn[arrival] != turn[event]) continue;
    early |= early_.at(arrival);
    all |= reaching(arrival);
  }
  const ThreadSet keepers = staying(event, all - early);
  note_reliance(event, keepers);
  return keepers.none() ? threads_.all() : ThreadSet{};
}

}  // namespace plumb::check
