// The groups that the Hopper kernel cannot take, which on other GPUs is all of them.
#include "kernels/portable/items.cuh"
#include "kernels/portable/tile.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace {

constexpr int kStages = 3;

template <class T>
__global__ void __launch_bounds__(kPortableThreads, 1)
    portable_grouped(const __grid_constant__ PortableGroupedParams params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const auto multiply = [&](const GroupRecord& record, const WorkItem& work, int /*group*/) PLUMB_INLINE_LAMBDA {
    const PortableInput a = record.inputs[0];
    const PortableInput b = record.inputs[1];
    multiply_tile<T, sizeof(T) == 2, kGroupTileM, kPortableGroupTileN, kStages>(
        a, b, params.type, work, last_step_k(a.lines),
        [&] { return TileTarget{record.output, record.transposed, work.output}; });
  };
  for_each_item(params.table.open(waited), multiply);
}

template <class T>
Entry<PortableGroupedParams> entry() {
  constexpr std::size_t kSharedBytes = PortableSharedPlan<T, kGroupTileM, kPortableGroupTileN, kStages>{}.arena.bytes();
  static_assert(kSharedBytes <= 101376, "every supported GPU has this much");
  return {portable_grouped<T>, kPortableThreads, kSharedBytes};
}

}  // namespace

Entry<PortableGroupedParams> portable_grouped_entry(int element_bytes) {
  return element_bytes == 2 ? entry<std::uint16_t>() : entry<float>();
}

}  // namespace plumb::detail
