// Whether a phase of an mbarrier needs something that only happens after the grid wait.
#include <map>
#include <numeric>
#include <set>

#include "analysis/order/order.hpp"

namespace plumb::check {
namespace {

constexpr uint32_t kLongestArray = 4096;  // An extent beyond this only says that nothing bounds the stage number.
constexpr size_t kConditionsSearched = 32;

}  // namespace

bool Order::Extent::overlaps(const Extent& other) const {
  const uint32_t step = std::gcd(stride, other.stride);
  return first <= other.last && other.first <= last && (step == 0 || first % step == other.first % step);
}

// A barrier picked by a stage number starts at its first stage, and ends where the next such array begins.
// If nothing bounds the number, it also ends at a barrier with another count.
void Order::locate_mbarriers() {
  for (const uint32_t index : mbarriers_) {
    const NodeId address = kernel_.events[index].a;
    Extent extent;
    extent.first = extent.last = values_.nominal(address) & kSharedAddressMask;
    uint64_t span = 0;
    const Linear form = forms_.modulo(address, kMaxModulusBits);
    for (const Term term : form.terms()) {
      const KnownBits bits = values_.bits(term.atom);
      const uint64_t free = bits.maximum() & ~bits.one & kSharedAddressMask;
      // The base is the same for every barrier of the kernel.
      const Node& atom = kernel_.graph[term.atom];
      if (free == 0 || kernel_.variable(term.atom) || (term.factor == 1 && atom.block == 0 && !atom.per_thread))
        continue;
      extent.stride = std::gcd(extent.stride, std::max(1U << std::countr_zero(term.factor * free), 8U));
      span += term.factor * (free - (values_.nominal(term.atom) & free));
    }
    extent.last = std::min<uint64_t>(extent.first + span, kSharedAddressMask);
    extents_[index] = extent;
    (extent.stride ? staged_ : at_address_[extent.first]).push_back(index);
  }
  std::set<std::pair<uint32_t, uint32_t>> arrays;
  std::map<uint32_t, uint64_t> counts;
  for (const auto& [index, extent] : extents_) {
    const Event& event = kernel_.events[index];
    if (extent.stride && !event.is(Sync::kMbarrierInit)) arrays.emplace(extent.first, extent.stride);
    if (!extent.stride && event.is(Sync::kMbarrierInit) && values_.bits(event.b).is_constant())
      counts[extent.first] = values_.bits(event.b).one;
  }
  for (auto& [index, extent] : extents_) {
    if (kernel_.events[index].is(Sync::kMbarrierInit)) continue;
    if (const auto own = counts.find(extent.first); own != counts.end() && extent.last - extent.first > kLongestArray) {
      const auto other = std::find_if(own, counts.end(), [own, stride = extent.stride](const auto& next) {
        return next.second != own->second && (next.first - own->first) % stride == 0;
      });
      if (other != counts.end()) extent.last = std::min(extent.last, other->first - 1);
    }
    for (auto next = arrays.upper_bound({extent.first, kNone}); next != arrays.end() && next->first <= extent.last;
         ++next) {
      if ((next->first - extent.first) % extent.stride == 0) extent.last = next->first - 1;
    }
  }
}

// An extent is a guess. For the threads that are unordered the address itself is often known, and overrules it.
const Phases::Addresses& Order::early_addresses(uint32_t event) {
  const auto [entry, added] = early_addresses_.try_emplace(event);
  if (added && extents_[event].stride) entry->second = early_.phases().addresses(event, early_.at(event));
  return entry->second;
}

std::vector<Order::Peer> Order::peers_in(const Extent& extent) {
  std::vector<uint32_t> candidates = extent.stride ? mbarriers_ : at_address_[extent.first];
  if (!extent.stride) candidates.insert(candidates.end(), staged_.begin(), staged_.end());
  std::vector<Peer> peers;
  for (const uint32_t other : candidates) {
    if (kernel_.events[other].is(Sync::kMbarrierTest)) continue;
    const Extent& guess = extents_[other];
    if (!guess.stride || early_.at(other).none() || early_addresses(other).empty()) {
      if (guess.overlaps(extent)) peers.push_back({other, early_.at(other)});
      continue;
    }
    ThreadSet early;
    for (const auto& [address, threads] : early_addresses(other)) {
      if (extent.overlaps({address, address})) early |= threads;
    }
    if (early.any() || guess.overlaps(extent)) peers.push_back({other, early});
  }
  return peers;
}

bool Order::holds(uint32_t test, const Extent& extent) {
  const std::vector<Peer> peers = peers_in(extent);
  const bool carries_data = std::ranges::any_of(
      peers, [&](const Peer& peer) { return kernel_.events[peer.event].is(Sync::kMbarrierExpect); });
  // The wait for a free slot passes at once on the first trip. A wait for data does not.
  if (early_.held_as_repeat(test) || (early_.parity_unknown(test) && !carries_data)) return false;
  return arrivals_fall_short(peers, std::max(early_.phases().needed(test), 1)) ||
         (bytes_fall_short(peers) && bytes_are_always_expected(peers));
}

// Threads that have yet to come here are judged when they do.
ThreadSet Order::escapes_mbarrier(uint32_t test) {
  ThreadSet escaping;
  const Phases::Addresses& addresses = early_addresses(test);
  if (addresses.empty() && !holds(test, extents_[test])) escaping = early_.at(test);
  for (const auto& [address, threads] : addresses) {
    if (!holds(test, {address, address})) escaping |= threads;
  }
  // Groups of threads that take turns may each have a barrier, or a parity, of their own.
  for (const auto& [need, group] : early_.phases().needed_by(test, escaping)) {
    const auto [address, phases] = need;
    if (arrivals_fall_short(peers_in({address, address}), phases)) escaping -= group;
  }
  return escaping;
}

// More threads seem to arrive than the barrier counts if the block is smaller than it may be. True if the count is that
// of the arriving threads in a block of whole warps, with a keeper among them.
bool Order::needs_all_of_block(const ThreadSet& arriving, const ThreadSet& keepers,
                               std::optional<uint64_t> count) const {
  if (keepers.none()) return false;
  if (!count) return arriving == threads_.all();
  const size_t largest = threads_.all().count_in_first_row();
  if (kernel_.block_shape.size[0] || !arriving.whole_warps().has(largest - 1)) return false;
  for (size_t size = kWarpSize; size <= largest; size += kWarpSize) {
    if (keepers.first() < size && (arriving & ThreadSet::range(0, size)).count_in_first_row() == *count) return true;
  }
  return false;
}

bool Order::arrivals_fall_short(std::span<const Peer> peers, int phases) {
  const auto size = [](const ThreadSet& set) { return std::max<uint64_t>(set.count_in_first_row(), set.any()); };
  std::optional<uint64_t> stated;
  uint64_t largest_group = 0;
  ThreadSet arriving, arriving_early;
  bool some_late = false;
  for (const Peer& peer : peers) {
    const Event& event = kernel_.events[peer.event];
    if (event.is(Sync::kMbarrierArrive)) {
      largest_group = std::max(largest_group, size(reaching(peer.event)));
      arriving |= reaching(peer.event);
      arriving_early |= early_.at(peer.event);
      some_late = some_late || !peer.early.covers(reaching(peer.event));
    }
    if (event.is(Sync::kMbarrierInit) && values_.bits(event.b).is_constant()) {
      stated = std::min(stated.value_or(UINT64_MAX), values_.bits(event.b).one);
    }
  }
  // One instruction may arrive in a loop, or from several blocks of a cluster.
  if (largest_group == 0 || (phases == 1 && !some_late)) return false;
  if (stated != 1 && needs_all_of_block(arriving, arriving - arriving_early, stated)) return true;
  const uint64_t count = std::max<uint64_t>(stated.value_or(largest_group), 1);

  uint64_t early = 0;
  for (const Peer& peer : peers) {
    const Event& event = kernel_.events[peer.event];
    if (!event.is(Sync::kMbarrierArrive) || peer.early.none()) continue;
    const KnownBits each = values_.bits(event.b);
    const uint64_t arrivals = each.is_constant() ? size(peer.early) * each.one : count;
    // One instruction gives a phase no more than its count, and less if one of its threads always comes late.
    const bool has_keeper = count > 1 && !early_.at(peer.event).covers(reaching(peer.event));
    early += std::min(arrivals, count - has_keeper);
    // In a loop it may serve any number of phases, unless that is ptxas's own loop over a warp's threads.
    const bool own_loop =
        std::ranges::any_of(kernel_.flow.out(event.block), [](const Edge& edge) { return edge.to == edge.from; });
    const bool repeats = early_.in_loop(event.block) && !(kernel_.module.sass && own_loop);
    if (phases > 1 && repeats && !has_keeper) early += count * phases;
  }
  return early < count * phases;
}

bool Order::bytes_fall_short(std::span<const Peer> peers) {
  uint64_t expected = 0, delivered = 0;
  bool expects = false, counted = true;
  std::vector<uint64_t> early_sources, late_sources;
  for (const Peer& peer : peers) {
    const Event& event = kernel_.events[peer.event];
    const bool early = peer.early.any();
    const KnownBits bytes = values_.bits(event.b);
    if (event.is(Sync::kMbarrierExpect) && early) {
      expects = true;
      expected += bytes.one;
    } else if (event.is(Sync::kMbarrierComplete)) {
      (early ? early_sources : late_sources).push_back(source_of(event));
      delivered += early ? bytes.one : 0;
    } else {
      continue;
    }
    if (early && !(event.b && bytes.is_constant())) counted = false;
  }
  if (!expects || late_sources.empty()) return false;
  if (early_sources.empty()) return true;
  if (counted) return delivered < expected;
  // A tensor copy's size is in its map. If one operand is only ever fetched late, each phase is taken to need it.
  return std::ranges::any_of(
      late_sources, [&](uint64_t source) { return std::ranges::find(early_sources, source) == early_sources.end(); });
}

// Late bytes hold nothing back on a path that arrives without expecting them, or that expects none.
bool Order::bytes_are_always_expected(std::span<const Peer> peers) {
  std::vector<Peer> plain(peers.begin(), peers.end());
  bool paired = false;
  for (const Peer& peer : peers) {
    const Event& expect = kernel_.events[peer.event];
    if (!expect.is(Sync::kMbarrierExpect) || peer.early.none()) continue;
    kernel_.deadline.check();
    const auto is_certain_copy = [&](const Peer& other) {
      const Event& copy = kernel_.events[other.event];
      return copy.is(Sync::kMbarrierComplete) && other.early.none() && !is_skipped_with_bytes(copy, expect);
    };
    if (values_.bits(expect.b).may_be(0) && std::ranges::none_of(peers, is_certain_copy)) return false;
    for (Peer& other : plain) {
      const Event& arrival = kernel_.events[other.event];
      if (!arrival.is(Sync::kMbarrierArrive) || other.event < peer.event ||
          (expect.guard && expect.guard != arrival.guard) || !kernel_.flow.dominates(expect.block, arrival.block))
        continue;
      other.early = {};
      paired = true;
    }
  }
  // An expectation that stands alone is one thread's, made for the arrivals of others.
  return !paired || arrivals_fall_short(plain, 1);
}

// Whether the copy, unlike the expectation, hangs on an input that the count of bytes is computed from.
bool Order::is_skipped_with_bytes(const Event& copy, const Event& expect) {
  const auto inputs_of = [&](std::vector<NodeId> nodes) {
    nodes = kernel_.graph.nearest_sources(std::move(nodes));
    std::erase_if(
        nodes, [&](NodeId id) { return kernel_.graph[id].op != Op::kArgument && kernel_.graph[id].op != Op::kLoad; });
    return nodes;
  };
  if (!conditions_) conditions_.emplace(values_);
  const auto tested_at = [&](const Event& event) {
    std::vector<NodeId> nodes;
    for (const Condition& condition : conditions_->nearest(conditions_->at(event), kConditionsSearched))
      nodes.push_back(condition.node);
    return inputs_of(std::move(nodes));
  };
  const std::vector<NodeId> at_copy = tested_at(copy), at_expect = tested_at(expect);
  return std::ranges::any_of(inputs_of({expect.b}), [&](NodeId input) {
    return std::ranges::count(at_copy, input) > 0 && std::ranges::count(at_expect, input) == 0;
  });
}

// The same number for copies from the same map or array.
uint64_t Order::source_of(const Event& copy) {
  const Origin origin = origins_.of(copy.c);
  const bool is_map = copy.b == Graph::kAbsent;
  return uint64_t{origin.bases.empty() ? 0 : origin.bases[0]} << 32 |
         (is_map ? values_.nominal(copy.c) & UINT32_MAX : 0);
}

}  // namespace plumb::check
