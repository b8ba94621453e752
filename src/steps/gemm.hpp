// The steps of a dense product.
#pragma once

#include <cstdint>

#include "plumb/core/aligned_rows.hpp"
#include "plumb/core/batch_walk.hpp"
#include "plumb/core/divisor.hpp"
#include "plumb/core/tiling.hpp"
#include "problem/lines.hpp"
#include "problem/scaling.hpp"
#include "steps/kernels.hpp"

namespace plumb::detail {

/// How the scales of two FP8 operands vary within a tile, which decides what a step costs.
enum class Promotion : std::uint8_t {
  by_row,      // B's scale is the same for a pass: one instruction for each sum.
  by_element,  // Two.
  at_end,      // Neither changes along K: one, and the last step scales the sums.
};

/// Whether the tiles that a kernel writes in the background are the swapped ones. 4-bit weights are wgmma's A, and most
/// often the product's B.
constexpr bool writes_columns(const KernelRow& row) { return row.decodes() && row.tile_n >= 128; }

/// Whether the two blocks of a cluster can split a dense tile's K.
constexpr bool splits_in_pairs(const KernelRow& row) {
  if (!row.wgmma() || (writes_columns(row) && !row.sums_in_stages())) return false;  // Its warps share their scratch.
  return sums_in_pairs(row.tile_m, row.tile_n, row.scratch_bytes(), row.sums_in_stages());
}

/// The threads of the direct kernel, or warps of the warp kernel, that share a tile's K. They differ in `bits` bits of
/// their index.
struct Ways {
  int bits = 0, lowest_bit = 0;

  [[nodiscard]] constexpr int count() const { return 1 << bits; }
};

/// One way to compute a dense product. After `swap`, A, B, M and N are the kernel's.
struct Candidate {
  int kernel = 0;     ///< In kKernels.
  bool swap = false;  ///< The kernel computes the transpose, B^T A^T.
  bool repack_a = false, repack_b = false;
  bool permute_b = false;
  Tiling tiling;
  int clusters = 1;  ///< How many are launched.
  Ways ways;
  Eviction evict_a = Eviction::normal, evict_b = Eviction::normal;
  int prefetch_steps = 0;    ///< See Feeds.
  int lead = 0;              ///< See Turns.
  bool starts_early = true;  ///< Under PDL, beside the kernel before it.
  bool leaves_room = false;  ///< For as many blocks again, so that its own can probably start early too.
  double microseconds = 0;   ///< As the cost model sees it.

  [[nodiscard]] constexpr const KernelRow& row() const { return kKernels[kernel]; }

  /// See HopperParams.
  [[nodiscard]] constexpr bool prefetches() const { return leaves_room || row().shifted(); }

  /// The kernel's rows are the output's columns. Rows that are sorted by class cannot be written that way, and go to
  /// the transposed output one element at a time.
  [[nodiscard]] constexpr bool writes_transposed() const { return swap && row().loop != Loop::wgmma_shifted_k; }
};

/// The blocks among which the lines of B's tile are divided. A pair divides an N-major one across its lines instead.
constexpr int sharers_of_b(ClusterShape cluster, bool paired, Major major) {
  return paired && major == Major::mn ? 1 : cluster.m;
}

struct GemmInput {
  Lines lines;
  DType type = DType::none;
  Scaling scaling;
};

/// Scales in the 128x4 layout, as a line of bytes for each 128 rows. The operand's first row starts a tile.
constexpr Lines lines_of_tiles(const Scaling& scaling, std::int64_t batch, std::int64_t rows, std::int64_t cols) {
  Operand tiles = scaling.scales;
  tiles.address = scaling.address_of(0, 0, 0);
  tiles.col_stride = 1;
  return lines_of(tiles, batch, ceil_div(rows, 128), 128 * cols);
}

/// Where a product's sums go, described the way that they are written.
struct GemmOutputs {
  Output result;
  AlignedRows<float> partials;  ///< Of a split K: a matrix for each slot.
  bool transposed = false;      ///< The kernel's rows are their columns.
};

struct Gemm {
  Candidate choice;
  GemmInput a, b;
  GemmOutputs outputs;
  Promotion promotion;
  BatchWalk walk;
  Operand pre_activation;  ///< If present, Loop::wgmma writes the activation's input there too, but for split tiles.
};

/// Copies lines to 16-byte aligned ones, a chunk for each index, and fills their padding with zeros.
struct RepackJob {
  Lines from;
  Ptr<std::byte, Space::global, 16> to;
  Divisor chunks_per_line, lines_per_matrix;
  int chunks = 0;

  /// Where a chunk's values are.
  struct Source {
    int batch, line;
    std::int64_t first;
  };
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Source source_of(int chunk) const {
    const auto [any_line, in_line] = chunks_per_line.divide(chunk);
    const auto [batch, line] = lines_per_matrix.divide(any_line);
    return {batch, line, std::int64_t{in_line} * (from.element_bytes == 2 ? 8 : 4)};
  }

  /// For a prefetch: a chunk's first value, or its line's if it is all padding.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Ptr<std::byte, Space::global> start_of(int chunk) const {
    const auto [batch, line, first] = source_of(chunk);
    const std::int64_t along = first < from.length ? first : 0;
    return unsafe_assume<std::byte, Space::global>(from.address) +
           (batch * from.batch_stride + line * from.pitch + along * from.step) * from.element_bytes;
  }
};

struct Repack {
  static constexpr int kThreads = 256;
  static constexpr int kChunksPerThread = 2;

  static constexpr std::int64_t kMostBytes = std::int64_t{16}
                                             << 30;  ///< Of a copy, whose chunks are counted in 32 bits.

  RepackJob jobs[2];  ///< The second starts from the last block, so that two small ones run side by side.
  int element_bytes, blocks;
};

/// Copies 16-bit rows into the order in which a lane decodes 4-bit weights fastest. Within each `run` of K, chunk
/// 4 * w + j of the copy holds values j and j + 4 of chunk w of each quarter. Zeros fill the last run.
struct Permute {
  static constexpr int kWarps = 4, kThreads = 32 * kWarps;
  static constexpr int kSegmentChunks = 128;  ///< A warp's part of a line.

  /// If present, line i of the copy is the one that `lines[i]` names, or zero from `*count` on.
  struct Picks {
    Ptr<int, Space::global> lines, count;

    [[nodiscard]] constexpr bool present() const { return lines.address() != 0; }
  };

  AlignedRows<Half> from, to;
  Picks picks;
  int chunks, padded_chunks;  ///< In a line of each.
  int run;                    ///< The kernel's step: 128 or 256.
  Divisor segments_per_line, lines_per_matrix;
  int segments, blocks;
};

/// Adds the partial sums of split tiles in a fixed order, four columns for each index, and finishes them.
struct Reduce {
  static constexpr int kThreads = 256;

  Tiling tiling;
  GemmOutputs outputs;
  Divisor quads_per_row, quads_per_tile;
  int quads;
  int lanes_per_quad;  ///< A power of two up to 32.
  int blocks;
};

}  // namespace plumb::detail
