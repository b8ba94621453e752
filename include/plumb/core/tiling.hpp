// How a product is divided among blocks: what a planner decides and a kernel follows.
#pragma once

#include <cstdint>

#include "plumb/core/multiple.hpp"

namespace plumb {

/// Blocks that work on neighbouring tiles and share their loads, or on one tile and share its K.
struct ClusterShape {
  int m = 1, n = 1;  ///< Their product is 1 or 2.
  int k = 1;         ///< 1, or 2 if they are both 1. Then each tile has a cluster of its own.

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int tiles() const { return m * n; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int size() const { return m * n * k; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int row_of(int rank) const { return rank & (m - 1); }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int col_of(int rank) const { return rank & (n - 1); }

  bool operator==(const ClusterShape&) const = default;
};

/// How a batch of M x N outputs is cut up. A unit is the tiles of one cluster.
struct Tiling {
  int batch = 1, m = 0, n = 0;
  int steps = 0;               ///< K, in the kernel's K tiles.
  int tile_m = 0, tile_n = 0;  ///< Multiples of 8.
  ClusterShape cluster;
  int band = 8;         ///< Units are visited in bands this many wide, so that a wave's operands stay in L2.
  bool across = false;  ///< Consecutive units lie side by side, not one below the other, and share A rather than B.
  int split_units = 0;  ///< The last units, which would leave a wave part empty, have their K split ...
  int splits = 1;       ///< ... this many ways, at most `steps`.

  [[nodiscard]] constexpr int unit_rows() const { return ceil_div(m, tile_m * cluster.m); }
  [[nodiscard]] constexpr int unit_cols() const { return ceil_div(n, tile_n * cluster.n); }
  [[nodiscard]] constexpr int units() const { return batch * unit_rows() * unit_cols(); }
  [[nodiscard]] constexpr int items() const { return units() + split_units * (splits - 1); }
};

/// Whether a Hopper kernel can add up a tile over a pair of blocks. Unless it does so `in_stages`, the scratch of two
/// warps, `scratch_bytes` each, must hold the 16 rows of sums that one is sent.
constexpr bool sums_in_pairs(int tile_m, int tile_n, int scratch_bytes, bool in_stages) {
  return in_stages || (tile_m <= 128 && tile_n <= 128 && 16 * tile_n * 4 <= 2 * scratch_bytes);
}

/// How soon L2 gives up an operand's data.
enum class Eviction : std::uint8_t { normal, first };

}  // namespace plumb
