// A block's way through its work. Every thread finds the items for itself, and calls `body(record, work, group)`.
#pragma once

#include <cstdint>

#include "kernels/gemm/params.hpp"
#include "plumb/tile/access.cuh"

namespace plumb::detail {

template <class Body>
PLUMB_DEVICE void for_each_item(const DenseItems& items, Body body) {
  for (int index = blockIdx.x; index < items.schedule.items(); index += gridDim.x)
    body(items.record, items.schedule.at(index, 0), 0);
}

/// The first entry from `low` on whose work reaches past `index`.
PLUMB_DEVICE int find_entry(const GroupTable& table, int low, std::int64_t index) {
  for (int high = table.groups - 1; low < high;) {
    const int middle = low + (high - low) / 2;
    if (object_at(table.entries + middle).ends[kOtherWork] > index) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// The items that the Hopper kernel does not take.
template <class Body>
PLUMB_DEVICE void for_each_item(const GroupTable& table, Body body) {
  const std::int64_t items = object_at(table.entries + (table.groups - 1)).ends[kOtherWork];
  int place = 0;
  for (std::int64_t index = blockIdx.x; index < items; index += gridDim.x) {
    place = find_entry(table, place, index);
    const GroupEntry entry = object_at(table.entries + place);
    const GroupRecord& record = object_at(table.records + entry.group);
    const TileSchedule<PlainDivisor> schedule(record.tiling);
    body(record, schedule.at(schedule.items() - static_cast<int>(entry.ends[kOtherWork] - index), 0), entry.group);
  }
}

}  // namespace plumb::detail
