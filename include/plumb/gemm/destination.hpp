#pragma once

#include "plumb/core/aligned_rows.hpp"
#include "plumb/gemm/work.hpp"
#include "plumb/tile/pending.hpp"

namespace plumb::detail {

/// Where a kernel's sums go. Outputs are described the way they are written, with columns as close as they come.
struct Destination {
  /// The result, and then the partial sums of a split K: FP32, one matrix for each slot, with rows padded to 16 bytes.
  Pending<Output> outputs[2];
  /// The kernel's rows are the outputs' columns.
  bool transposed = false;
  bool plain = false;  ///< The result is Output::plain().
  /// It would be, but for its activation and a bias for each column, whose 16-bit values lie in whole aligned chunks.
  bool biased = false;
  /// A block's last wide tile leaves like the others. Its few steps could not hide the cost of a second way.
  bool last_in_background = false;
  /// The first tile's ending is worked out before the grid wait. Then the result's rows are whole aligned chunks, and
  /// it is plain or biased, or has such a C in the bias's place and is not transposed.
  bool foreseen = false;
  Pending<AlignedRows<Half>> chunks_of_d = {}, chunks_of_term = {};  ///< If so. The term is that bias or C.

  [[nodiscard]] PLUMB_HOST_DEVICE const Output& output_for(const OutputTile& tile, const GridToken& waited) const {
    return outputs[tile.partial >= 0 ? 1 : 0].open(waited);
  }
};

/// A tile in the output's terms.
PLUMB_HOST_DEVICE constexpr OutputTile orient(const OutputTile& tile, bool transposed) {
  return transposed ? OutputTile{tile.batch, tile.col, tile.row, tile.cols, tile.rows, tile.partial} : tile;
}

}  // namespace plumb::detail
