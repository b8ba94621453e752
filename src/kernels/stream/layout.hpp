// Where things lie in the streaming kernel's shared memory. Lane 4 * g + q multiplies rows g and g + 8 of a tile, and
// of each 64 values of K the q-th 16: one NVFP4 block, and one sector of activations.
#pragma once

#include "plan/fp4_stream.hpp"

namespace plumb::detail::stream {

/// In a slot. The swizzle spreads the same 32 bytes of four rows over the banks.
constexpr int code_offset(int row, int byte) { return row * (kSliceK / 2) + (byte ^ row % 4 * 32); }

/// In a slot. `byte` counts from the aligned word in which the row's slice starts.
constexpr int scale_offset(int row, int byte) { return kCodeBytes + 16 * row + byte; }

/// Among a warp's sums, those of weights g and g + 8 by a row of the band.
constexpr int sum_offset(int g, int row) { return (row / 2 * 8 + (g ^ (row & 6))) * 16 + row % 2 * 8; }

}  // namespace plumb::detail::stream
