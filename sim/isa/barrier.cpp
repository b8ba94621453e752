// The barriers of warps, blocks and clusters; fences; and the wait for the grid before.
#include "isa/decoder.hpp"

namespace plumb::sim {
namespace {

using Reduction = NamedBarrier::Reduction;

bool decode_warp_barrier(Decoder& decoder) {
  decoder.expect({"sync"});
  const Value members = decoder.word(0);
  decoder.converge(members);
  decoder.run_unless_deleted([members](Warp& warp, Lanes lanes) {
    for_each_value(warp.row<std::uint32_t>(members), lanes,
                   [&](Lanes /*mask*/, Lanes alike) { warp.clock.synchronise(alike); });
  });
  return true;
}

struct BlockBarrier {
  void operator()(Warp& warp, Lanes lanes) const {
    const int lane = first_lane(lanes);
    const std::uint64_t number = warp.get(id, lane), threads = has_count ? warp.get(count, lane) : 0;
    if (number >= warp.block.barriers.size() || threads % kLanes != 0) {
      fail(Fault::illegal, "there is no barrier ", number, " for ", threads, " threads");
    }
    NamedBarrier& barrier = warp.block.barriers[number];
    if (barrier.arrived > 0 && barrier.wanted != threads / kLanes && barrier.wanted != 0 && threads != 0) {
      fail(Fault::illegal, "barrier ", number, " is gathering ", barrier.wanted * kLanes, " threads, not ", threads);
    }
    barrier.wanted = threads / kLanes;
    ++barrier.arrived;
    barrier.voters += std::popcount(lanes);
    if (reduction != Reduction::none) barrier.votes += std::popcount(warp.predicate(vote) & lanes);
    if (orders) warp.clock.release(lanes, barrier.clock);
    if (waits) {
      barrier.waiters.push_back({&warp, lanes, reduction, result});
      warp.paths.divert(lanes, warp.pc + 1, Sleep(barrier.generation));
    }
    warp.block.settle(barrier);
  }

  bool waits, has_count;
  Reduction reduction;
  Value id, count, vote, result;
  bool orders = true;
};

bool decode_block_barrier(Decoder& decoder) {
  decoder.take("cta");
  decoder.take("aligned");
  decoder.converge();
  const bool reduces = decoder.take("red");
  BlockBarrier barrier{.waits = reduces || decoder.take_one_of({"sync", "arrive"}) == 0,
                       .has_count = decoder.arguments() > (reduces ? 3 : 1),
                       .reduction = static_cast<Reduction>(1 + decoder.take_one_of({"popc", "and", "or"})),
                       .id = decoder.word(int{reduces})};
  if (barrier.has_count) barrier.count = decoder.word(int{reduces} + 1);
  if (!reduces) {
    decoder.run_unless_deleted(barrier);
    return true;
  }
  barrier.result = decoder.value(0, decoder.take_type().bytes());
  barrier.vote = decoder.predicate(decoder.arguments() - 1);
  // The kernel needs the vote, so deleting this barrier takes away only its order.
  decoder.run([site = &decoder.synchronisation(), barrier](Warp& warp, Lanes lanes) {
    site->has_run = true;
    BlockBarrier chosen = barrier;
    chosen.orders = !site->is_deleted;
    chosen(warp, lanes);
  });
  return true;
}

bool decode_cluster_barrier(Decoder& decoder) {
  decoder.take("aligned");
  decoder.converge();
  if (decoder.take("arrive")) {
    decoder.run([is_relaxed = decoder.take_one_of({"relaxed", "release"}) == 0](Warp& warp, Lanes lanes) {
      auto& barrier = warp.cluster.barrier;
      if (warp.cluster_arrivals > barrier.phase) fail(Fault::illegal, "the warp has arrived already");
      const bool releases = !is_relaxed || warp.cluster.gpu.settings.allow_common_liberties;
      releases ? warp.clock.release(lanes, barrier.gathering) : barrier.gathering.join(warp.clock.fenced);
      ++warp.cluster_arrivals;
      warp.cluster.settle_barrier();
    });
    return true;
  }
  decoder.expect({"wait"});
  decoder.take("acquire");
  decoder.run_unless_deleted([](Warp& warp, Lanes lanes) {
    const auto& barrier = warp.cluster.barrier;
    if (warp.cluster_arrivals > barrier.phase) return warp.paths.divert(lanes, warp.pc, Sleep(barrier.phase));
    warp.clock.acquire(lanes, barrier.complete);
  });
  return true;
}

bool decode_fence(Decoder& decoder) {
  decoder.take_scope();
  if (decoder.take("proxy")) {
    decoder.expect({"async"});
    decoder.take_space();
    decoder.run_unless_deleted([](Warp& warp, Lanes lanes) { warp.clock.proxy_fence(lanes); });
    return true;
  }
  decoder.take("mbarrier_init");
  decoder.take_one_of({"sc", "acq_rel", "release", "acquire", "gl"});
  decoder.run_unless_deleted([](Warp& warp, Lanes lanes) { warp.clock.release(lanes, warp.clock.fenced); });
  return true;
}

/// Kernels run one after another, so the wait only takes note, and nothing needs to be released.
bool decode_grid_dependency(Decoder& decoder) {
  if (decoder.take("launch_dependents")) {
    decoder.do_nothing();
    return true;
  }
  decoder.expect({"wait"});
  decoder.run_unless_deleted([](Warp& warp, Lanes lanes) { warp.clock.see(lanes, kGridWait); });
  return true;
}

}  // namespace

bool decode_barrier(Decoder& decoder) {
  if (decoder.is("bar") || decoder.is("barrier")) {
    if (decoder.take("warp")) return decode_warp_barrier(decoder);
    return decoder.take("cluster") ? decode_cluster_barrier(decoder) : decode_block_barrier(decoder);
  }
  if (decoder.is("fence") || decoder.is("membar")) return decode_fence(decoder);
  return decoder.is("griddepcontrol") && decode_grid_dependency(decoder);
}

}  // namespace plumb::sim
