// What a schedule hands to the math step and the epilogue.
#pragma once

#include "plumb/core/multiple.hpp"
#include "plumb/core/tiling.hpp"

namespace plumb {

/// Where a tile starts in an operand: its row of A or its column of B.
struct Origin {
  int batch;
  Multiple<8> first;
};

struct OutputTile {
  int batch, row, col;
  int rows,
      cols;     ///< How much of the tile lies inside the output; not positive for a tile that only serves its cluster.
  int partial;  ///< The slot that takes these sums when K is split, else -1.
  bool last = false;  ///< It is known that the block has no further tile.
};

struct WorkItem {
  Origin a, b;
  int first_step, steps;  ///< The range of K, in the kernel's K tiles.
  OutputTile output;
};

/// Which rows of a tile a warp's 16 rows of sums are: two sets of 8.
struct WarpRows {
  int first;
  int step = 1;
  int gap = 8;

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int tile_row(int row) const {
    return first + row / 8 * gap + row % 8 * step;
  }

  /// How many of `row`, `row + 1`, ... of one set lie in a tile of `tile_rows` rows. May pass the set's end.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int count_from(int row, int tile_rows) const {
    return (tile_rows - tile_row(row) + step - 1) / step;
  }
};

}  // namespace plumb
