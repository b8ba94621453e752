// The Hopper GEMM: persistent and warp-specialised. A few threads feed a ring of stages by TMA, and one or two
// warpgroups multiply them.
//
//   Schedule  items(), and at(index, rank) -> WorkItem
//   Math      kConfig, Params, Stages, Sums; a Loader that fills a stage; consume() and finish() that empty them
//   Epilogue  Params; take() is given each tile's sums, and busy(), advance(), prepare() and finish() let it
//             work meanwhile
#pragma once

#include <cstddef>

#include "plumb/gemm/hopper_params.hpp"
#include "plumb/tile/access.cuh"
#include "plumb/tile/pdl.cuh"
#include "plumb/tile/ring.cuh"

namespace plumb {

template <class Math>
inline constexpr std::size_t kHopperSharedBytes =
    detail::HopperSharedPlan(Math::kConfig, Math::Stages::kBytes).arena.bytes();

template <class Math, class Schedule, class Epilogue>
__global__ void __launch_bounds__(Math::kConfig.threads(), 1) hopper_gemm(
    const __grid_constant__ HopperParams<typename Math::Params, Schedule, typename Epilogue::Params> params) {
  using Loader = typename Math::Loader;
  constexpr HopperConfig kConfig = Math::kConfig;
  constexpr detail::HopperSharedPlan kShared(kConfig, Math::Stages::kBytes);
  static_assert(kHopperSharedBytes<Math> <= 232448,
                "plumb: these stages do not fit Hopper's 232,448 bytes of shared memory");
  using Params = std::remove_const_t<decltype(params)>;
  static_assert(alignof(Params) % 64 == 0 && offsetof(Params, math) % 64 == 0, "plumb: tensor maps need 64 bytes");
  // Only two warpgroups of wide sums need more than the 168 registers that a thread starts with.
  constexpr bool kMoveRegisters = kConfig.tile_m > 64 && kConfig.tile_n > 128;

  const auto shared = kShared.arena.bind(dynamic_shared());
  const typename Math::Stages stages{shared[kShared.stages]};
  const int warp = ptx::warp_index();
  const int rank = ptx::cluster_rank();
  const int writer = warp - kConfig.consumer_warps();
  Ring<kConfig.stages> ring(shared[kShared.barriers], kConfig.consumer_warps(), Loader::kWriters);
  if (writer >= 0 && writer < Loader::kWriters && ptx::elect_one()) {
    Loader::warm(params.math, writer, params.schedule.at(ptx::cluster_index(), rank), params.warm_steps);
  }

  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();

  if (writer >= 0) {
    if constexpr (kMoveRegisters) ptx::shrink_registers<40>();
    if (writer < Loader::kWriters && ptx::elect_one()) {
      for (int index = ptx::cluster_index(); index < params.schedule.items(); index += ptx::cluster_count()) {
        Loader::load(params.math, waited, writer, params.schedule.at(index, rank), stages, ring);
      }
      ring.drain();
    }
  } else {
    if constexpr (kMoveRegisters) ptx::grow_registers<232>();
    Math math(params.math, stages, warp);
    Epilogue epilogue(params.epilogue, waited, math.rows(), shared[kShared.scratch] + warp * Constant<kScratchBytes>{});
    for (int index = ptx::cluster_index(); index < params.schedule.items(); index += ptx::cluster_count()) {
      const WorkItem work = params.schedule.at(index, rank);
      typename Math::Sums sums;
      int step = 0;
#pragma unroll 1
      do {
        const int end = epilogue.busy() ? step + 1 : work.steps;
        math.consume(ring, sums, step, end);
        epilogue.advance();
        step = end;
      } while (step < work.steps);
      epilogue.prepare(work.output);
      math.finish(ring, sums);
      epilogue.take(sums, work.output);
    }
    epilogue.finish();
  }
}

}  // namespace plumb
