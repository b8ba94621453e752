// Reads a grouped product's offsets or counts.
#pragma once

#include "kernels/groups/entries.hpp"
#include "kernels/offsets.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"

namespace plumb::detail {

/// The offsets or counts of groups `first`, `first + 32`, ..., as given; 0 from `end` on. The tail's is the axis. All
/// the loads are issued before the first is used.
template <int Count>
PLUMB_DEVICE void read_sizes(const Problem& problem, int first, int end, std::int64_t (&sizes)[Count]) {
  const auto read = [&]<class Index>(Index /*tag*/) {
    Index raw[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int index = first + 32 * i;
      raw[i] = index < end ? static_cast<Index>(problem.axis()) : 0;
      if (index < end && index < problem.batch)
        raw[i] = object_at(unsafe_assume<Index, Space::global>(problem.groups.data) + index);
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) sizes[i] = raw[i];
  };
  if (problem.groups.index_bytes == 4) return read(std::int32_t{});
  read(std::int64_t{});
}

/// 0 in a list.
PLUMB_DEVICE std::int64_t given_size(const Problem& problem, int index) {
  std::int64_t size[1];
  read_sizes(problem, index, problem.groups.is_list() ? 0 : index + 1, size);
  return size[0];
}

/// Whether an operand was quantised with another end for this group than `given`.
PLUMB_DEVICE bool quantized_otherwise(const Problem& problem, int index, std::int64_t given) {
  const auto differs = [&](const Offsets& own) { return index < own.count && given_offset(own, index) != given; };
  return problem.groups.grouping == Grouping::split_k &&
         (differs(problem.groups.quantized_with[0]) || differs(problem.groups.quantized_with[1]));
}

/// A whole warp finds the largest of the clamped offsets `first` to `end - 1`, and of `floor`.
PLUMB_DEVICE int largest_offset(const Problem& problem, int first, int end, int floor) {
  if (!problem.groups.has_offsets()) return 0;
  constexpr int kInFlight = 4;
#pragma unroll 1
  for (; first < end; first += 32 * kInFlight) {
    std::int64_t offsets[kInFlight];
    read_sizes(problem, first + ptx::lane_index(), end, offsets);
#pragma unroll
    for (const std::int64_t offset : offsets) floor = max(floor, problem.clamp(offset));
  }
  return __reduce_max_sync(~0U, floor);
}

}  // namespace plumb::detail
