// The groups that the Hopper kernel cannot take, which on other GPUs is all of them.
#include "kernels/grouped/table.hpp"
#include "kernels/portable/tile.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace {

constexpr int kStages = 3;

/// The first entry from `low` on whose work reaches past `index`.
PLUMB_DEVICE int find_entry(const GroupTable& table, int low, std::int64_t index) {
  for (int high = table.groups - 1; low < high;) {
    const int middle = low + (high - low) / 2;
    if (object_at(table.entries + middle).portable_end > index) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

template <class T>
__global__ void __launch_bounds__(kPortableThreads, 1)
    portable_grouped(const __grid_constant__ PortableGroupedParams params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const GroupTable& table = params.table.open(waited);

  const std::int64_t items = object_at(table.entries + (table.groups - 1)).portable_end;
  int place = 0;
  for (std::int64_t index = blockIdx.x; index < items; index += gridDim.x) {
    place = find_entry(table, place, index);
    const GroupEntry entry = object_at(table.entries + place);
    const GroupRecord& record = object_at(table.records + entry.group);
    const TileSchedule<PlainDivisor> schedule(record.tiling);
    const WorkItem work = schedule.at(schedule.items() - static_cast<int>(entry.portable_end - index), 0);
    const PortableInput a = record.inputs[0];
    const PortableInput b = record.inputs[1];
    multiply_tile<T, sizeof(T) == 2, kGroupTileM, kPortableGroupTileN, kStages>(
        a, b, params.type, work, last_step_k(a.lines),
        [&] { return TileTarget{record.output, record.transposed, work.output}; });
  }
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
