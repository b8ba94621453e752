#pragma once

#include <cstdint>

#include "plumb/tile/shared_tile.hpp"

namespace plumb::detail {

/// 16 scales of each of 128 rows, in the 128x4 layout. Only in words this wide is that one row of a TMA box.
using TiledScales = SharedTile<std::uint64_t, 1, 128 * 16 / 8, 0>;

}  // namespace plumb::detail
