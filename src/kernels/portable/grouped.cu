// The groups that the Hopper kernel cannot take, which on other GPUs is all of them.
#include "kernels/portable/gated_tile.cuh"
#include "kernels/portable/items.cuh"
#include "kernels/portable/tile.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace {

constexpr int kStages = 3;

/// There are no registers for both ways to finish.
template <class T, bool Gated>
__global__ void __launch_bounds__(kPortableThreads, 1)
    portable_grouped(const __grid_constant__ PortableGroupedParams params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const auto multiply = [&](const GroupRecord& record, const WorkItem& work, int /*group*/) PLUMB_INLINE_LAMBDA {
    const GateParams& gate = params.gate;
    const auto finish = [&](auto& math, PiecePtr scratch) PLUMB_INLINE_LAMBDA {
      if (!Gated) return finish_tile(math, {record.output, record.transposed, work.output}, scratch);
      finish_gated<sizeof(T) == 4>([&](int band, int i) { return math.bands[band].words[i]; }, gate, waited, record,
                                   work.output, math.first_row(), math.first_col(), scratch);
    };
    const PortableInput a = record.inputs[0];
    const PortableInput b = record.inputs[1];
    multiply_tile<T, sizeof(T) == 2, kGroupTileM, kPortableGroupTileN, kStages, Gated>(
        a, b, params.type, Gated ? in_bands(work, gate.bands) : work, last_step_k(a.lines), finish);
  };
  for_each_item(params.table.open(waited), multiply);
}

template <class T>
Entry<PortableGroupedParams> entry(bool gated) {
  constexpr std::size_t kSharedBytes = PortableSharedPlan<T, kGroupTileM, kPortableGroupTileN, kStages>{}.arena.bytes();
  static_assert(kSharedBytes <= 101376, "every supported GPU has this much");
  static_assert(kPortableThreads / 32 * kGatedScratchBytes <= kSharedBytes - 128);
  return {gated ? portable_grouped<T, true> : portable_grouped<T, false>, kPortableThreads, kSharedBytes};
}

}  // namespace

Entry<PortableGroupedParams> portable_grouped_entry(int element_bytes, bool gated) {
  return element_bytes == 2 ? entry<std::uint16_t>(gated) : entry<float>(gated);
}

}  // namespace plumb::detail
