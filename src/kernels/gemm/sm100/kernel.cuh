// The SM100 GEMM: persistent pairs of blocks on a PairPipeline, with Hopper's schedulers and epilogues. A reading warp
// gets the same 16 rows in the same registers as a consumer warp does there.
#pragma once

#include <algorithm>
#include <cstddef>

#include "kernels/gemm/epilogue/grouped_epilogue.cuh"
#include "kernels/gemm/params.hpp"
#include "plumb/gemm/dense_scheduler.cuh"
#include "plumb/gemm/standard_epilogue.cuh"
#include "plumb/tile/pair_pipeline.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail::sm100 {

enum Warp : std::uint8_t { kLoadingWarp = kPairReaderWarps, kMultiplyingWarp, kSchedulingWarp, kScaleWarp };
inline constexpr int kThreads = 32 * (kPairReaderWarps + 4);  // Registers move between whole warpgroups.
inline constexpr int kAllScratchBytes = kPairReaderWarps * kScratchBytes;

/// A stage's tile of an operand, as [Extent, K]. Only TMA writes it, or a warp that has run the proxy fence since.
template <Major Contiguous, int Extent, class Pointer>
PLUMB_DEVICE auto operand(Pointer memory) {
  if constexpr (Contiguous == Major::k) {
    return SharedTile<const Half, Extent, 64>(memory.template as<const Half>());
  } else {
    return transposed(SharedTile<const Half, 64, Extent, 128>(memory.template as<const Half>()));
  }
}

/// The stages; the epilogue's scratch, and behind it the main loop's spare bytes; the scheduler's queue; the barriers.
template <class MainLoop, class Tiles>
using Shared =
    SharedStruct<typename MainLoop::Stage[MainLoop::kRow.stages], std::byte[kAllScratchBytes + MainLoop::kSpareBytes],
                 std::byte[std::max(1, Tiles::kSharedBytes)], typename MainLoop::Pipeline>;

template <class Params, class MainLoop, class Tiles, class Epilogue>
__global__ void __launch_bounds__(kThreads, 1) sm100_gemm(const __grid_constant__ Params params) {
  using Pipeline = typename MainLoop::Pipeline;
  const auto [stages, scratch, queue, barriers] = Shared<MainLoop, Tiles>::bind();
  const int warp = ptx::warp_index();
  const bool multiplies = Pipeline::is_even_block();
  const Tiles scheduler(params.schedule, queue, 32 * (kPairReaderWarps + MainLoop::kScaleWarps) + 1 + int{multiplies});
  if (warp == kLoadingWarp && ptx::elect_one()) MainLoop::prefetch(params.math);

  Pipeline::run(barriers, [&](Pipeline& pipeline) PLUMB_INLINE_LAMBDA {
    const GridToken waited = grid_wait();
    if (params.release_early) launch_dependents();
    MainLoop loop(params.math, waited, stages, scratch + Constant<kAllScratchBytes>{}, pipeline);

    if (warp >= kPairReaderWarps) {
      ptx::shrink_registers<56>();
      if (warp == kSchedulingWarp) {
        scheduler.serve(waited);
      } else if (warp == kLoadingWarp && ptx::elect_one()) {
        scheduler.for_each([&](const auto& work) PLUMB_INLINE_LAMBDA {
          if (work.steps > 0) loop.load(work);
        });
      } else if (warp == kMultiplyingWarp && multiplies && ptx::elect_one()) {
        scheduler.for_each([&](const auto& work) PLUMB_INLINE_LAMBDA {
          if (work.steps > 0) loop.multiply(work);
        });
      } else if constexpr (MainLoop::kScaleWarps > 0) {
        if (warp != kScaleWarp) return;
        scheduler.for_each([&](const auto& work) PLUMB_INLINE_LAMBDA {
          if (work.steps > 0) loop.bring_scales(work);
        });
      }
      return;
    }

    ptx::grow_registers<224>();
    const int band = band_of_reader(warp);
    Epilogue epilogue(params.epilogue, waited, {.first = 16 * band}, scratch + band * Constant<kScratchBytes>{});
    scheduler.for_each([&](const auto& work) PLUMB_INLINE_LAMBDA {
      epilogue.prepare(work);
      Accumulator<MainLoop::kRow.tile_n> sums = {};
      if (work.steps > 0) loop.read(sums, work, 16 * band);
      epilogue.take(sums, work);
    });
    epilogue.finish();
  });
}

/// `MainLoop<Row, Feeds>` is a main loop: load(), bring_scales(), multiply() and read() do each role's part of a tile.
template <template <KernelRow, class> class MainLoop>
struct Kernels {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    static_assert(Row.tile_m == kPairBlockRows);
    using Params = GemmParams<Row>;
    using Own = MainLoop<Row, decltype(Params::math)>;
    using Tiles = std::conditional_t<Row.runs == kDense, DenseScheduler, GroupScheduler<typename Own::Queued>>;
    using Epilogue = std::conditional_t<Row.runs == kDense, StandardEpilogue<Row.tile_n, kScratchBytes>,
                                        GroupedEpilogue<Row.tile_n, kScratchBytes, Row.may_gate()>>;
    return {sm100_gemm<Params, Own, Tiles, Epilogue>, kThreads, Shared<Own, Tiles>::kBytes};
  }
};

}  // namespace plumb::detail::sm100
