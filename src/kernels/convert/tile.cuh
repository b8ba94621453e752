// Finds a block's tile, brings it into shared memory from any strides, and hands it out in runs along K.
#pragma once

#include <cstdint>

#include "kernels/copy/chunk_reader.cuh"
#include "kernels/offsets.cuh"
#include "plumb/ptx/thread.cuh"
#include "steps/conversion_tiles.hpp"

namespace plumb::detail::convert {

PLUMB_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }

PLUMB_DEVICE int read_offset(const Grid& grid, int group) {
  return clamp_to(given_offset(grid.offsets, group), static_cast<int>(grid.k));
}

/// Whole warps call it.
PLUMB_DEVICE Region find_tile(const Grid& grid, int index) {
  const Region tile = grid.at(index);
  if (!grid.split()) return tile;
  const auto groups = static_cast<int>(grid.offsets.count);
  int owner = min(tile.column, groups);
#pragma unroll 1
  for (int group = ptx::lane_index(); group < owner; group += 32)
    owner = min(owner, Grid::owner_bound(tile.column, group, read_offset(grid, group)));
  owner = __reduce_min_sync(~0U, owner);
  const int given_end = owner < groups ? read_offset(grid, owner) : static_cast<int>(grid.k);
  int begin = 0;
#pragma unroll 1
  for (int group = ptx::lane_index(); group < owner; group += 32) begin = max(begin, read_offset(grid, group));
  begin = __reduce_max_sync(~0U, begin);
  return grid.in_group(tile, owner, begin, max(begin, given_end));
}

/// The line of this thread's first run, and where in it the run starts.
PLUMB_DEVICE int first_line() { return static_cast<int>(threadIdx.x / kRunsPerLine); }
PLUMB_DEVICE int run_start() { return static_cast<int>(threadIdx.x % kRunsPerLine * kRunLength); }

/// A thread's run in one round.
template <class T>
class Round {
 public:
  PLUMB_DEVICE Round(const Grid& grid, bool crosswise)
      : line(first_line()),
        crosswise(crosswise),
        first_(ptx::opaque(ChunkMap<sizeof(T)>::first_of(line, run_start() / kRunLength, crosswise))),
        step_(crosswise ? grid.round_lines() : grid.round_lines() * kLineLength) {}

  PLUMB_DEVICE void advance(const Grid& grid) {
    line += grid.round_lines();
    moved_ += step_;
  }
  [[nodiscard]] PLUMB_DEVICE unsigned first() const { return first_ ^ moved_; }

  int line;
  bool crosswise;

 private:
  int first_, step_, moved_ = 0;
};

/// `T` is an unsigned integer as wide as an element.
template <class T>
class StagedTile {
 public:
  using Map = ChunkMap<sizeof(T)>;
  using Round = convert::Round<T>;
  static constexpr int kElements = Map::kElements;
  static constexpr int kBytes = kTileLines * kLineLength * sizeof(T);

  /// Without opaque(), the compiler finds the address anew for every access.
  PLUMB_DEVICE explicit StagedTile(Ptr<std::byte, Space::shared, 16> memory) : elements_(opaque(memory.as<T>())) {}

  /// Whatever lies outside the operand or the group becomes zero. Call wait() before reading.
  PLUMB_DEVICE void fill(const Source& source, const Grid& grid, const Region& tile) const {
    const Chunks chunks = chunks_of(source, grid);
    const Part part(source, tile);
    const auto corner = source.corner<T>(tile).template aligned<16>();
    if (source.pitch && corner && part.length % kElements == 0) {
      copy(chunks, opaque(*corner), *source.pitch, part.lines, part.length);
    } else {
      Lines lines = source.lines;
      (source.crosswise() ? lines.count : lines.length) = tile.end;
      gather(chunks, lines, tile.batch, part.line, part.first);
    }
  }

  /// Asks L2 for a tile of a source that has a pitch.
  PLUMB_DEVICE void prefetch_tile(Early<const Source&> source, const Grid& grid, const Region& tile) const {
    constexpr int kChunksPerRequest = 4;
    const Source layout = source.layout();
    const Chunks chunks = chunks_of(layout, grid);
    const Part part(layout, tile);
    const auto corner = source.get<&Source::corner<T>>(tile);
#pragma unroll 1
    for (int chunk = kChunksPerRequest * thread_index(); chunk < chunks.count;
         chunk += kChunksPerRequest * chunks.threads) {
      if (chunks.line(chunk) < part.lines && chunks.along(chunk) < part.length)
        prefetch(corner + (chunks.line(chunk) * layout.lines.pitch + chunks.along(chunk)));
    }
  }

  PLUMB_DEVICE static void wait() {
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
    __syncthreads();
  }

  /// Part `part` of a run, if K is contiguous in the source.
  [[nodiscard]] PLUMB_DEVICE Fragment<T, kElements> chunk(const Round& round, int part) const {
    return load<kElements>(elements_ + (round.first() / kElements ^ part) * Constant<kElements>{});
  }

  /// One element of it, if rows are.
  [[nodiscard]] PLUMB_DEVICE std::uint32_t element(const Round& round, int index) const {
    return load<1>(elements_ + round.first() + index * kLineLength).word(0);
  }

  /// Every chunk that this thread has filled, if rows are contiguous. All hold the rows from first_row_of_chunks() on.
  template <class Body>
  PLUMB_DEVICE void for_own_chunks(const Grid& grid, Body body) const {
#pragma unroll 1
    for (int chunk = thread_index(); chunk < kTileLines << Map::kLineShift;) {
#pragma unroll
      for (int i = 0; i < 4; ++i, chunk += grid.threads)
        body(load<kElements>(elements_ + Map::place(chunk, true) * Constant<kElements>{}));
    }
  }
  PLUMB_DEVICE static int first_row_of_chunks() { return static_cast<int>(threadIdx.x * kElements % kTileLines); }

 private:
  /// The tile's 16-byte chunks, numbered in the source's order.
  struct Chunks {
    Ptr<T, Space::shared, 16> elements;
    int count;
    int shift;  ///< 2^shift of them come from one line of the source.
    int threads;
    bool crosswise;

    [[nodiscard]] PLUMB_DEVICE int line(int chunk) const { return chunk >> shift; }
    [[nodiscard]] PLUMB_DEVICE int in_line(int chunk) const { return chunk & ((1 << shift) - 1); }
    [[nodiscard]] PLUMB_DEVICE int along(int chunk) const { return in_line(chunk) * kElements; }
    [[nodiscard]] PLUMB_DEVICE auto place(int chunk) const {
      return elements + Map::place(chunk, crosswise) * Constant<kElements>{};
    }
  };

  /// A tile in the source's terms.
  struct Part {
    std::int64_t line, first;
    int lines, length;

    PLUMB_DEVICE Part(const Source& source, const Region& tile)
        : line(source.crosswise() ? tile.k : tile.row),
          first(source.crosswise() ? tile.row : tile.k),
          lines(tile.end == 0 ? 0 : (source.crosswise() ? tile.length : tile.rows)),
          length(source.crosswise() ? tile.rows : tile.length) {}
  };

  [[nodiscard]] PLUMB_DEVICE Chunks chunks_of(const Source& source, const Grid& grid) const {
    return {elements_, grid.lines << Map::kLineShift, Map::kLineShift + grid.fold, grid.threads, source.crosswise()};
  }

  /// From `lines` aligned lines of `length` elements, which are whole chunks.
  PLUMB_DEVICE static void copy(const Chunks& chunks, Ptr<T, Space::global, 16> corner,
                                Multiple<16, std::uint32_t> pitch, int lines, int length) {
    const auto inside = [&](int chunk) { return chunks.line(chunk) < lines && chunks.along(chunk) < length; };
    const auto down = [&](int chunk) { return pitch * std::uint64_t{static_cast<unsigned>(chunks.line(chunk))}; };
    const auto bytes_of = [&](int chunk) {
      return corner.template as<std::byte>() + down(chunk) +
             static_cast<unsigned>(chunks.in_line(chunk)) * Constant<16>{};
    };
    const bool full = inside(chunks.count - 1);
    if (full && chunks.line(chunks.threads) > 0 && chunks.count >= 4 * chunks.threads) {
      // Nearly every tile: a thread's chunks lie one below the other, and none needs a test.
      const auto step = down(chunks.threads);
      auto from = bytes_of(thread_index());
#pragma unroll 1
      for (int chunk = thread_index(); chunk < chunks.count;) {
#pragma unroll
        for (int i = 0; i < 4; ++i, chunk += chunks.threads, from = from + step)
          load_async<kElements>(chunks.place(chunk), from.template as<T>());
      }
      return;
    }
#pragma unroll 1
    for (int chunk = thread_index(); chunk < chunks.count;) {
#pragma unroll
      for (int i = 0; i < 2; ++i, chunk += chunks.threads)
        load_async_if(inside(chunk), chunks.place(chunk), bytes_of(chunk).template as<T>());
    }
    if (full) return;
#pragma unroll 1
    for (int chunk = thread_index(); chunk < chunks.count; chunk += chunks.threads) {
      if (!inside(chunk)) store(chunks.place(chunk), Fragment<T, kElements>{});
    }
  }

  PLUMB_DEVICE static void gather(const Chunks& chunks, const Lines& lines, int batch, std::int64_t line,
                                  std::int64_t first) {
    constexpr int kInFlight = 2;
#pragma unroll 1
    for (int base = thread_index(); base < chunks.count; base += kInFlight * chunks.threads) {
      ChunkReader<T> readers[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int chunk = min(base + i * chunks.threads, chunks.count - 1);
        readers[i] = ChunkReader<T>(lines, batch, line + chunks.line(chunk), first + chunks.along(chunk));
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int chunk = base + i * chunks.threads;
        if (chunk < chunks.count) store(chunks.place(chunk), readers[i].get(lines));
      }
    }
  }

  Ptr<T, Space::shared, 16> elements_;
};

}  // namespace plumb::detail::convert
