// The Hopper GEMM: persistent and warp-specialised. A few threads feed a ring of stages by TMA, and one or two
// warpgroups multiply them. parts.cuh describes its three parts.
#pragma once

#include <cstddef>

#include "plumb/gemm/cluster_sum.cuh"
#include "plumb/gemm/hopper_params.hpp"
#include "plumb/gemm/parts.cuh"
#include "plumb/gemm/turns.cuh"
#include "plumb/tile/access.cuh"
#include "plumb/tile/pdl.cuh"
#include "plumb/tile/ring.cuh"

namespace plumb {

template <class Math, class Tiles>
inline constexpr std::size_t kHopperSharedBytes =
    detail::HopperSharedPlan(Math::kConfig, Math::Stages::kBytes, Tiles::kSharedBytes).arena.bytes();

template <class Math, GemmScheduler Tiles, GemmEpilogue<typename Math::Sums, typename Tiles::Work> Ending>
  requires GemmMainLoop<Math, typename Tiles::Work>
__global__ void __launch_bounds__(Math::kConfig.threads(), Math::kConfig.blocks_per_sm) hopper_gemm(
    const __grid_constant__ HopperParams<typename Math::Params, typename Tiles::Schedule, typename Ending::Params>
        params) {
  using Loader = typename Math::Loader;
  using Params = std::remove_const_t<decltype(params)>;
  constexpr HopperConfig kConfig = Math::kConfig;
  constexpr detail::HopperSharedPlan kShared(kConfig, Math::Stages::kBytes, Tiles::kSharedBytes);
  static_assert(kHopperSharedBytes<Math, Tiles> <= 232448,
                "plumb: these stages do not fit Hopper's 232,448 bytes of shared memory");
  static_assert(alignof(Params) % 64 == 0 && offsetof(Params, math) % 64 == 0, "plumb: tensor maps need 64 bytes");
  static_assert(!kConfig.sums_in_stages || kConfig.stages * Math::Stages::kBytes >= 64 * kConfig.tile_n * 4);
  // A writer is one thread of its warp, but the last ones may be whole warps.
  constexpr int kThreadWriters = Loader::kWriters - Loader::kWarpWriters;
  // Of a lone block, only two warpgroups of wide sums need more registers than a thread starts with.
  constexpr int kFirstRegisters = kConfig.blocks_per_sm == 1 ? 168 : 80;
  constexpr bool kMoveRegisters =
      kConfig.tile_m > 64 && (kConfig.accumulators * kConfig.tile_n > 128 || kConfig.blocks_per_sm > 1);

  const auto shared = kShared.arena.bind(dynamic_shared());
  const typename Math::Stages stages{shared[kShared.stages]};
  const int warp = ptx::warp_index();
  const int writer = warp - kConfig.consumer_warps();
  const Tiles scheduler(params.schedule, shared[kShared.scheduler],
                        32 * (kConfig.consumer_warps() + Loader::kWarpWriters) + kThreadWriters);
  const detail::ClusterSum<kConfig> cluster_sum(shared[kShared.cluster_sum], shared[kShared.scratch],
                                                shared[kShared.stages], scheduler.blocks_along_k());
  using StageRing = Ring<kConfig.stages>;
  StageRing ring(shared[kShared.barriers], typename StageRing::Unready{.own_stages = cluster_sum.wanted()});
  const auto initialise = [&](auto first_writer) PLUMB_INLINE_LAMBDA {
    if (writer < first_writer || !ptx::elect_one()) return;
    int writers = Loader::kWriters;
    if constexpr (detail::Gathering<Loader>) writers = Loader::writers(params.math);
    if (writer == 3) cluster_sum.initialise();
    ring.template initialise<4 - first_writer()>(writer - first_writer, kConfig.consumer_warps(), writers);
  };
  // The first loads wait for the barriers, and for the first tile's place. Where that is known ahead, the spare warps
  // set up the barriers while the others find it.
  constexpr bool kStartsAhead = requires { scheduler.first(); };
  constexpr bool kPublishesLate = kStartsAhead && !detail::Gathering<Loader>;
  if constexpr (!kPublishesLate) {
    initialise(std::integral_constant<int, 0>{});
    ring.publish();
  }
  const auto find_first = [&]() PLUMB_INLINE_LAMBDA {
    WorkItem first{};
    if constexpr (kStartsAhead) first = scheduler.first();
    if constexpr (kPublishesLate) ring.publish();
    return first;
  };
  const auto for_each_tile = [&]([[maybe_unused]] const WorkItem& first, auto body) PLUMB_INLINE_LAMBDA {
    if constexpr (kStartsAhead) {
      scheduler.for_each_from(first, body);
    } else {
      scheduler.for_each(body);
    }
  };

  if (writer >= 0) {
    if constexpr (kMoveRegisters) ptx::shrink_registers<kConfig.producer_registers>();
    if constexpr (detail::Gathering<Loader>) {
      if (Loader::gathers(params.math, writer)) {
        return scheduler.for_each([&](const auto& work)
                                      PLUMB_INLINE_LAMBDA { Loader::gather(params.math, writer, work, stages, ring); });
      }
    }
    if (writer >= Loader::kWriters) {
      if constexpr (kPublishesLate) {
        initialise(std::integral_constant<int, Loader::kWriters>{});
        ring.publish();
      }
      if (kStartsAhead && !params.prefetches) return;
      // Spare warps prefetch, since it would delay a writer's first load wherever there is no kernel to wait for.
#pragma unroll 1
      for (int other = writer - Loader::kWriters; other < kThreadWriters; other += 4 - Loader::kWriters) {
        if (ptx::elect_one()) Loader::prefetch(params.math, other, params.schedule);
      }
      if (writer == Loader::kWriters) scheduler.serve(grid_wait());
      return;
    }
    const WorkItem first = find_first();
    // ptxas must see that a whole warp comes here, or its loop grows by what divergent lanes would need.
    if constexpr (Loader::kWarpWriters > 0) {
      if (writer >= kThreadWriters) {
        return for_each_tile(first, [&](const auto& work)
                                        PLUMB_INLINE_LAMBDA { Loader::load_as_warp(params.math, work, stages, ring); });
      }
    }
    if (ptx::elect_one()) {
      for_each_tile(
          first, [&](const auto& work) PLUMB_INLINE_LAMBDA { Loader::load(params.math, writer, work, stages, ring); });
      ring.drain();
    }
  } else {
    if constexpr (requires { Loader::prefetch_maps(params.math); }) {
      if (warp == 0 && ptx::elect_one()) Loader::prefetch_maps(params.math);
    }
    if constexpr (kMoveRegisters) ptx::grow_registers<(3 * kFirstRegisters - kConfig.producer_registers) / 2>();
    const WorkItem first = find_first();
    const auto foreseen = detail::WithDefaults<Ending>::foresee(params.epilogue, first, Math::rows(warp));
    const GridToken waited = grid_wait();
    if (params.release_early) launch_dependents();
    Math math(params.math, waited, stages, warp);
    detail::WithDefaults<Ending> epilogue{
        Ending(params.epilogue, waited, Math::rows(warp),
               shared[kShared.scratch] + warp * Constant<Math::kConfig.scratch_bytes>{})};
    epilogue.begin_with(foreseen, first);
    const detail::Turns<kConfig, requires { Math::kTakesTurns; }> turns(params.lead, warp);
    for_each_tile(first, [&](const auto& work) PLUMB_INLINE_LAMBDA {
      typename Math::Sums sums;
      epilogue.begin(work);
      math.begin(sums, work);
      const int pause = turns.pause(work.steps);
      int step = 0;
#pragma unroll 1
      do {
        if (pause > 0 && step == pause) turns.wait();
        const int end = epilogue.busy() ? step + 1 : (pause > 0 && step < pause ? pause : work.steps);
        math.consume(ring, sums, work, step, end, epilogue);
        epilogue.advance();
        step = end;
      } while (step < work.steps);
      turns.pass(work.steps);
      if (!cluster_sum.wanted()) epilogue.prepare(work);
      math.finish(ring, sums, work);
      if (cluster_sum.wanted()) {
        if (!cluster_sum.add_up(sums, warp)) return;
        epilogue.prepare(work);
      }
      epilogue.own.take(sums, work);
    });
    epilogue.finish();
  }
}

}  // namespace plumb
