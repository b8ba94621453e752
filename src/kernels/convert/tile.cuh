// Finds a block's tile, brings it into shared memory from any strides, and hands it out in runs along K.
#pragma once

#include <cstdint>

#include "kernels/portable/chunk_reader.cuh"
#include "plan/conversion_tiles.hpp"
#include "plumb/ptx/thread.cuh"

namespace plumb::detail::convert {

PLUMB_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }

PLUMB_DEVICE int read_offset(const Grid& grid, int group) {
  const Offsets& offsets = grid.offsets;
  const std::int64_t given = offsets.index_bytes == 4
                                 ? load(unsafe_assume<std::int32_t, Space::global>(offsets.address) + group)
                                 : load(unsafe_assume<std::int64_t, Space::global>(offsets.address) + group);
  return clamp_to(given, static_cast<int>(grid.k));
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

/// `T` is an unsigned integer as wide as an element.
template <class T>
class StagedTile {
 public:
  using Map = ChunkMap<sizeof(T)>;
  static constexpr int kElements = Map::kElements;
  static constexpr int kBytes = kTileLines * kLineLength * sizeof(T);

  PLUMB_DEVICE explicit StagedTile(Ptr<std::byte, Space::shared, 16> memory) : elements_(memory.as<T>()) {}

  /// Whatever lies outside the operand or the group becomes zero. Call wait() before reading.
  PLUMB_DEVICE void fill(const Source& source, const Grid& grid, const Region& tile) const {
    const bool crosswise = source.crosswise();
    const int shift = Map::kLineShift + grid.fold;
    const int chunks = grid.lines << Map::kLineShift;
    const std::int64_t first_line = crosswise ? tile.k : tile.row;
    const std::int64_t first = crosswise ? tile.row : tile.k;
    const int length = crosswise ? tile.rows : tile.length;
    const auto along = [&](int chunk) { return (chunk & ((1 << shift) - 1)) * Constant<kElements>{}; };
    const auto place = [&](int chunk) { return elements_ + Map::place(chunk, crosswise) * Constant<kElements>{}; };

    Lines lines = source.lines;
    if (source.aligned && (first | length) % kElements == 0) {
      const int count = tile.end == 0 ? 0 : (crosswise ? tile.length : tile.rows);
      const std::uintptr_t corner =
          lines.address + (tile.batch * lines.batch_stride + first_line * lines.pitch + first) * sizeof(T);
#pragma unroll 2
      for (int chunk = thread_index(); chunk < chunks; chunk += kThreads) {
        const bool inside = chunk >> shift < count && along(chunk).value() < length;
        const auto line = unsafe_assume<T, Space::global, 16>(corner + (chunk >> shift) * (lines.pitch * sizeof(T)));
        if (inside) load_async<kElements>(place(chunk), line + along(chunk));
        if (!inside) store(place(chunk), Fragment<T, kElements>{});
      }
      return;
    }

    constexpr int kInFlight = 2;
    (crosswise ? lines.count : lines.length) = tile.end;
#pragma unroll 1
    for (int base = thread_index(); base < chunks; base += kInFlight * kThreads) {
      ChunkReader<T> readers[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int chunk = min(base + i * kThreads, chunks - 1);
        readers[i] = ChunkReader<T>(lines, tile.batch, first_line + (chunk >> shift), first + along(chunk).value());
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (base + i * kThreads < chunks) store(place(base + i * kThreads), readers[i].get(lines));
      }
    }
  }

  PLUMB_DEVICE static void wait() {
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
    __syncthreads();
  }

  /// Part `part` of this thread's run of a line, if K is contiguous in the source.
  [[nodiscard]] PLUMB_DEVICE Fragment<T, kElements> chunk(int line, int part) const {
    return load<kElements>(elements_ + Map::of_run(line, run(), part) * Constant<kElements>{});
  }

  /// One element of it, if rows are.
  [[nodiscard]] PLUMB_DEVICE std::uint32_t element(int line, int index) const {
    return load<1>(elements_ + Map::crosswise_run(line, run()) + index * kLineLength).word(0);
  }

 private:
  PLUMB_DEVICE static int run() { return static_cast<int>(threadIdx.x % kRunsPerLine); }

  Ptr<T, Space::shared, 16> elements_;
};

/// The line of this thread's first run, and where in it the run starts.
PLUMB_DEVICE int first_line() { return static_cast<int>(threadIdx.x / kRunsPerLine); }
PLUMB_DEVICE int run_start() { return static_cast<int>(threadIdx.x % kRunsPerLine * kRunLength); }

}  // namespace plumb::detail::convert
