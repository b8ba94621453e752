// How the kernels that quantise, dequantise and repack cut up a [batch, rows, K] operand.
#pragma once

#include <cstdint>
#include <optional>

#include "plumb/core/divisor.hpp"
#include "problem/conversion.hpp"
#include "problem/lines.hpp"

namespace plumb::detail::convert {

// A block takes a tile of lines, each 128 of K in one row. In each round, a thread takes a run of 16 of one line.
inline constexpr int kLineLength = kFp8Block;
inline constexpr int kRunLength = 16;
inline constexpr int kRunsPerLine = kLineLength / kRunLength;
inline constexpr int kTileShift = 7;
inline constexpr int kTileLines = 1 << kTileShift;
inline constexpr int kFewestThreads = 128;
inline constexpr int kMostThreads = 256;

constexpr int clamp_to(std::int64_t value, int most) {
  return static_cast<int>(value < 0 ? 0 : (value < most ? value : most));
}

struct Region {
  int batch, column;
  std::int64_t row, k;  ///< Where the tile starts.
  std::int64_t end;     ///< Nothing is read from this K on.
  int rows, length;     ///< How much of the tile lies inside the operand, and inside its group.
};

struct Grid {
  std::int64_t rows = 0, k = 0;
  Offsets offsets;
  Divisor across, down;
  int tiles = 0;
  int lines = kTileLines;  ///< In a tile: a power of two, and at least one round.
  int fold = 0;            ///< 2^fold consecutive lines of a tile lie in one row.
  int threads = kFewestThreads;

  [[nodiscard]] constexpr bool split() const { return offsets.count >= 0; }
  [[nodiscard]] constexpr int round_lines() const { return threads >> 3; }
  [[nodiscard]] constexpr int row_of(int line) const { return line >> fold; }
  [[nodiscard]] constexpr int in_row(int line) const { return line & ((1 << fold) - 1); }
  [[nodiscard]] constexpr int k_of(int line) const { return in_row(line) * kLineLength; }

  [[nodiscard]] constexpr Grid layout() const {
    Grid numbers = *this;
    numbers.offsets.address = 0;
    return numbers;
  }

  /// In a K split, in_group() must follow.
  [[nodiscard]] constexpr Region at(int index) const {
    const auto [any_band, column] = across.divide(index);
    const auto [batch, band] = down.divide(any_band);
    const std::int64_t row = std::int64_t{band} * (lines >> fold);
    const std::int64_t first = std::int64_t{column} * (kLineLength << fold);
    return {
        batch, column, row, first, k, clamp_to(rows - row, lines >> fold), clamp_to(k - first, kLineLength << fold)};
  }

  /// In a K split each column of scales is a column of tiles. The group that owns it is the least of these bounds, of
  /// the column itself and of the number of groups. So no running maximum is needed to find it.
  [[nodiscard]] static constexpr int owner_bound(int column, int group, int offset) {
    const int latest = column - offset / kLineLength;
    return latest < group ? group : latest;
  }

  /// The tile of a group that covers [begin, end). Group `offsets.count` covers the rest of K, and reads none of it.
  [[nodiscard]] constexpr Region in_group(Region tile, int group, int begin, std::int64_t end) const {
    tile.k = begin + (tile.column - first_block(group, begin)) * kLineLength;
    tile.end = group < offsets.count ? end : 0;
    tile.length = clamp_to(end - tile.k, kLineLength);
    return tile;
  }
};

/// An operand that is read into shared memory.
struct Source {
  Lines lines;
  /// In bytes, if every line is contiguous and starts a multiple of 16 after the one before, less than 4 GB on.
  std::optional<Multiple<16, std::uint32_t>> pitch;

  [[nodiscard]] constexpr bool crosswise() const { return lines.major == Major::mn; }

  /// A tile's first element, if lines are contiguous.
  template <class T>
  [[nodiscard]] constexpr Ptr<T, Space::global> corner(const Region& tile) const {
    const std::int64_t in_matrix = crosswise() ? tile.k * lines.pitch + tile.row : tile.row * lines.pitch + tile.k;
    return unsafe_assume<T, Space::global>(lines.address) + (tile.batch * lines.batch_stride + in_matrix);
  }

  [[nodiscard]] constexpr Source layout() const {
    Source numbers = *this;
    numbers.lines.address = 0;
    return numbers;
  }
};

/// Where the 16-byte chunks of a tile lie in shared memory. They keep the source's order, and are swizzled so that the
/// eight runs of a line fall in different banks.
template <int ElementBytes>
struct ChunkMap {
  static constexpr int kElements = 16 / ElementBytes;
  static constexpr int kLineShift = 3 + ElementBytes / 2;  ///< The chunks in 128 elements, as a power of two.

  static constexpr int place(int chunk, bool crosswise) {
    return chunk ^ (chunk >> (crosswise ? kLineShift + 4 : 3) & 7);
  }

  /// The first element of a run. If rows are contiguous, the others follow 128 elements apart. Otherwise they are
  /// contiguous within a chunk, and the run's chunks differ by XOR. So do a thread's runs, by first_of(lines, 0).
  static constexpr int first_of(int line, int run, bool crosswise) {
    const int chunk =
        crosswise ? (run << (kLineShift + 4)) + line / kElements : (line << kLineShift) + run * ElementBytes;
    return place(chunk, crosswise) * kElements + (crosswise ? line % kElements : 0);
  }
};

/// The rows and the K of a tile within which a block's first run stores the block's scale.
struct ScaleReach {
  int rows, length;
};

constexpr ScaleReach scale_reach(const Scaling& scaling, const Grid& grid, const Region& tile) {
  if (scaling.tiled)
    return {kTileLines, (tile.length + 4 * block_k(scaling.format) - 1) & -4 * block_k(scaling.format)};
  if (scaling.format == Format::fp8_tensor) return {tile.row == 0 ? 1 : 0, tile.column == 0 ? 1 : 0};
  if (scaling.format == Format::fp8_row) return {tile.rows, tile.column == 0 ? 1 : 0};
  const int rows = scaling.format == Format::fp8_128x128 ? 1 : tile.rows;
  return {rows, grid.split() ? (tile.column + 1 < grid.across.value() ? 1 : 0) : tile.length};
}

/// The column of scales for this K of a tile. INT4's is Scaling::column_of().
constexpr std::int64_t block_of(Format format, const Grid& grid, const Region& tile, int k) {
  if (grid.split()) return tile.column;
  return (tile.k + k) >> k_shift(format);
}

/// The bytes from the scale of a tile's first row to that of another row.
class ScaleRows {
 public:
  constexpr explicit ScaleRows(const Scaling& scaling)
      : stride_(scaling.tiled ? 16 : scaling.scales.row_stride * size_of(scaling.scales.type)),
        wrap_(scaling.tiled ? 4 - 32 * 16 : 0) {
    if (scaling.format == Format::fp8_128x128) stride_ = 0;
  }

  constexpr std::int64_t operator()(unsigned row) const { return row * stride_ + static_cast<int>(row / 32) * wrap_; }

 private:
  std::int64_t stride_;
  int wrap_;
};

/// Where the largest magnitude that decides a scale comes from.
enum class Largest : std::uint8_t {
  in_line,    // The threads of one line hold the whole block.
  in_tile,    // The tile holds it.
  by_row,     // The tiles of a row gather it in the workspace.
  by_matrix,  // An earlier launch leaves `parts` for each matrix, or for the whole batch.
};

struct QuantizePlan {
  Source source;
  Grid grid;
  Largest largest = Largest::in_line;
  bool whole_batch = false;  ///< One maximum serves every matrix.
  bool clears = false;       ///< Tiles share maxima, which start at zero. Otherwise each has its own.
  int parts = 1;
  std::int64_t maxima = 0;  ///< Words of the workspace. A row has two.

  /// Whether `blocks` that run together hold whole rows, so that one launch can measure and write them.
  [[nodiscard]] constexpr bool reads_once(int blocks) const {
    return largest == Largest::by_row && grid.across.value() <= blocks;
  }
};

}  // namespace plumb::detail::convert
