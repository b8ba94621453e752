#pragma once

#include <cstdint>

#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"
#include "problem/offsets.hpp"

namespace plumb::detail {

PLUMB_DEVICE std::int64_t given_offset(const Offsets& offsets, int group) {
  return offsets.index_bytes == 4 ? load(unsafe_assume<std::int32_t, Space::global>(offsets.address) + group)
                                  : load(unsafe_assume<std::int64_t, Space::global>(offsets.address) + group);
}

/// 1 if the offsets ascend from 0 to at most `extent`, and otherwise NaN. Whole warps call it.
PLUMB_DEVICE float one_if_valid(const Offsets& offsets, std::int64_t extent) {
  bool valid = true;
#pragma unroll 1
  for (int group = ptx::lane_index(); group < offsets.count; group += 32) {
    const std::int64_t begin = group == 0 ? 0 : given_offset(offsets, group - 1);
    const std::int64_t end = given_offset(offsets, group);
    valid = valid && begin <= end && end <= extent;
  }
  return __all_sync(~0U, valid) ? 1 : NAN;
}

}  // namespace plumb::detail
