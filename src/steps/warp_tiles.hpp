// The warp kernel, for 16-bit products whose tiles are too small, or whose lines too short or odd, to repay a pipeline.
// Each warp has a tile of its own, and loads mma.sync's operands from global memory at any strides. Many warps in
// flight hide the latency. Where the tiles are too few for that, a block's warps divide one tile's K.
#pragma once

#include <cstdint>

#include "problem/lines.hpp"

namespace plumb::detail::warp_tiles {

inline constexpr int kWarpBits = 2, kWarps = 1 << kWarpBits, kThreads = 32 * kWarps;

constexpr int resident_blocks(int tile_m) { return tile_m == 16 ? 5 : 4; }

/// The most values of a line, up to 8, that one aligned load can take.
constexpr int load_width(const Lines& lines) {
  const auto starts =
      static_cast<std::int64_t>(lines.address / 2) | lines.batch_stride | lines.pitch | lines.length | 8;
  return lines.step == 1 ? static_cast<int>(starts & -starts) : 1;
}

/// Whether results leave straight from registers, in chunks of 16 bytes. `plain_rows` are aligned, and only rounded.
constexpr bool writes_chunks(bool plain_rows, int n, int ways) { return plain_rows && n % 8 == 0 && ways == 1; }

/// A value that is loaded singly takes a whole register.
constexpr int steps_in_flight(bool any_singly) { return any_singly ? 1 : 2; }

}  // namespace plumb::detail::warp_tiles
