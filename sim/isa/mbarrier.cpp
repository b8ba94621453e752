#include "isa/mbarrier.hpp"

#include <cstdlib>
#include <cstring>
#include <utility>

namespace plumb::sim {
namespace {

/// What a barrier's eight bytes hold. Its state is the cluster's.
struct Handle {
  static constexpr std::uint32_t kMagic = 0x4D42'4152;
  std::uint32_t magic = kMagic, index = 0;
};

constexpr std::int64_t kLargestCount = (1 << 20) - 1;

/// Calls `visit(address, operand, lanes)` for each such pair that some lanes have.
template <class Visit>
void for_each_use(Warp& warp, Lanes lanes, Space space, Address address, Value operand, Visit visit) {
  const Row<std::uint64_t> bases = warp.read_any(address.base), operands = warp.read_any(operand);
  for_each_value(bases, lanes, [&](std::uint64_t base, Lanes alike) {
    for_each_value(operands, alike, [&](std::uint64_t value, Lanes same) {
      warp.focus = same;
      visit(shared_address(space, base + address.offset), static_cast<std::uint32_t>(value), same);
    });
  });
}

void write_handle(Warp& warp, Lanes lanes, std::uint32_t address, Handle handle) {
  require_aligned(address, sizeof handle);
  Accessor accessor(warp, lane_bit(first_lane(lanes)), kWrite | kAnyProxy);
  std::memcpy(accessor.touch(Space::shared, address, sizeof handle), &handle, sizeof handle);
}

bool decode_init(Decoder& decoder, Space space) {
  decoder.run([space, where = decoder.address(0), count = decoder.word(1)](Warp& warp, Lanes lanes) {
    Cluster& cluster = warp.cluster;
    for_each_use(warp, lanes, space, where, count, [&](std::uint32_t address, std::uint32_t arrivals, Lanes same) {
      if (arrivals < 1 || arrivals > kLargestCount) fail(Fault::illegal, "an mbarrier for ", arrivals, " arrivals");
      write_handle(warp, same, address, {.index = static_cast<std::uint32_t>(cluster.mbarriers.size())});
      const auto expected = static_cast<std::int32_t>(arrivals);
      cluster.mbarriers.push_back({.initialisation = cluster.access_by(warp, lane_bit(first_lane(same)), kWrite),
                                   .agent = cluster.agents++,
                                   .expected = expected,
                                   .pending = expected});
    });
  });
  return true;
}

bool decode_inval(Decoder& decoder, Space space) {
  decoder.run([space, where = decoder.address(0)](Warp& warp, Lanes lanes) {
    for (const int lane : Each(lanes))
      write_handle(warp, lane_bit(lane), shared_address(space, where.at(warp, lane)), {0, 0});
  });
  return true;
}

bool decode_arrive(Decoder& decoder, Space space, bool is_relaxed) {
  const bool expects = decoder.take("expect_tx"), has_operand = decoder.arguments() > 2;
  const Value state = decoder.any(0), operand = has_operand ? decoder.word(2) : decoder.any(1);
  decoder.run([=, where = decoder.address(1)](Warp& warp, Lanes lanes) {
    for_each_use(warp, lanes, space, where, operand, [&](std::uint32_t address, std::uint32_t number, Lanes same) {
      Mbarrier& barrier = use_mbarrier(warp, same, address);
      if (Block& owner = warp.cluster.block_at(address); &owner != &warp.block)
        Accessor(warp, same, kWrite).oblige(owner);
      is_relaxed ? barrier.gathering.join(warp.clock.fenced) : warp.clock.release(same, barrier.gathering);
      for (const int lane : Each(same)) {
        warp.set(state, lane, barrier.phase);
        signal(barrier, has_operand && !expects ? static_cast<std::int32_t>(number) : 1, expects ? number : 0);
      }
    });
  });
  return true;
}

bool decode_byte_count(Decoder& decoder, Space space, int sign) {
  decoder.run([=, where = decoder.address(0), count = decoder.word(1)](Warp& warp, Lanes lanes) {
    for_each_use(warp, lanes, space, where, count, [&](std::uint32_t address, std::uint32_t bytes, Lanes same) {
      signal(use_mbarrier(warp, same, address), 0, std::int64_t{bytes} * sign * std::popcount(same));
    });
  });
  return true;
}

/// A first failure returns at once, since the thread may only have looked. At the second it sleeps.
bool decode_wait(Decoder& decoder, Space space) {
  decoder.take("parity");  // A state is a phase's number, so its parity serves too.
  const Value out = decoder.predicate(0), phase = decoder.any(2);
  decoder.run([=, site = &decoder.synchronisation(), where = decoder.address(1)](Warp& warp, Lanes lanes) {
    site->has_run = true;
    if (site->is_deleted) return warp.set_predicate(out, kAllLanes, lanes);
    for_each_use(warp, lanes, space, where, phase, [&](std::uint32_t address, std::uint32_t parity, Lanes same) {
      const Mbarrier& barrier = use_mbarrier(warp, same, address);
      const bool is_complete = (barrier.phase ^ parity) % 2 != 0;
      warp.set_predicate(out, is_complete ? kAllLanes : 0, same);
      if (is_complete) return warp.clock.acquire(same, barrier.complete);
      const Warp::Poll poll{warp.pc, barrier.agent, barrier.phase};
      if (std::exchange(warp.last_failed_poll, poll) == poll)
        warp.paths.divert(same, warp.pc + 1, Sleep(barrier.phase));
    });
  });
  return true;
}

}  // namespace

std::uint32_t shared_address(Space space, std::uint64_t address) {
  if (space == Space::generic && space_of(address) != Space::shared) {
    fail(Fault::out_of_range, "address ", hex(address), " is not in shared memory");
  }
  return static_cast<std::uint32_t>(address);
}

Mbarrier& use_mbarrier(Warp& warp, Lanes lanes, std::uint32_t address) {
  Cluster& cluster = warp.cluster;
  Block& block = cluster.block_at(address);
  const std::uint32_t offset = address & kSharedOffsetMask;
  Handle handle{0, 0};
  require_aligned(address, sizeof handle);
  if (offset + sizeof handle <= block.shared.size()) std::memcpy(&handle, &block.shared[offset], sizeof handle);
  if (handle.magic != Handle::kMagic || handle.index >= cluster.mbarriers.size()) {
    fail(Fault::never_written, "no mbarrier is initialised at shared address ", hex(address));
  }
  Mbarrier& barrier = cluster.mbarriers[handle.index];
  for (Lanes left = lanes, alike = 0; left != 0; left &= ~alike) {
    alike = left & warp.clock.group_of(first_lane(left)).lanes;
    Accessor accessor(warp, alike, kRead | kStrong);
    accessor.become_each_of(alike);
    accessor.require_after(barrier.initialisation, Space::shared, address);
  }
  return barrier;
}

void signal(Mbarrier& barrier, std::int32_t arrivals, std::int64_t bytes) {
  barrier.pending -= arrivals;
  barrier.bytes += bytes;
  if (barrier.pending < 0)
    fail(Fault::illegal, "an mbarrier has more than its ", barrier.expected, " arrivals in a phase");
  if (std::abs(barrier.bytes) > kLargestCount) fail(Fault::illegal, "an mbarrier expects ", barrier.bytes, " bytes");
  if (barrier.pending != 0 || barrier.bytes != 0) return;
  barrier.gathering.see(end_of_phase(barrier));
  barrier.complete = barrier.gathering;
  barrier.pending = barrier.expected;
  ++barrier.phase;
}

bool decode_mbarrier(Decoder& decoder) {
  if (!decoder.is("mbarrier")) return false;
  decoder.expect({"b64"});
  decoder.take_scope();
  const Space space = decoder.take_space();
  const bool is_relaxed = decoder.take_one_of({"relaxed", "release", "acquire"}) == 0;
  if (decoder.take("init")) return decode_init(decoder, space);
  if (decoder.take("inval")) return decode_inval(decoder, space);
  if (decoder.take("arrive")) return decode_arrive(decoder, space, is_relaxed);
  if (decoder.take("expect_tx")) return decode_byte_count(decoder, space, 1);
  if (decoder.take("complete_tx")) return decode_byte_count(decoder, space, -1);
  return decoder.take_one_of({"try_wait", "test_wait"}) >= 0 && !is_relaxed && decode_wait(decoder, space);
}

}  // namespace plumb::sim
