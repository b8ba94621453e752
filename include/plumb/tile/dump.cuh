// Printing from inside a kernel. No dump synchronises, so any thread may call one anywhere; put a barrier before the
// dump of what other threads wrote. Each line says whose it is, because warps print in no fixed order.
// printf is a call, so a dump among wgmmas serialises them.
#pragma once

#include <climits>
#include <cstdio>
#include <type_traits>
#include <utility>

#include "plumb/tile/access.cuh"
#include "plumb/tile/register_tile.cuh"
#include "plumb/tile/shared_tile.hpp"
#include "plumb/tile/tile.hpp"

namespace plumb {

/// The indices begin, begin + step, ... below end.
struct Range {
  int begin = 0;
  int end = INT_MAX;
  int step = 1;

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool contains(std::int64_t index) const {
    return index >= begin && index < end && (step <= 1 || (index - begin) % step == 0);
  }
};

struct Select {
  Range blocks{0, 1};
  Range threads;   ///< Each prints its own fragment. Memory is printed by the first alone.
  Range rows;      ///< Of a tile, or of a view: its dimensions but the last, counted as one.
  Range elements;  ///< Of a fragment, or of a row.
};

namespace detail {

inline constexpr int kDumpWidth = 16;

/// One printf prints a whole line, so that lines never mix. There is a format for each number of values.
struct DumpFormats {
  char text[kDumpWidth][40 + 5 * kDumpWidth] = {};

  PLUMB_CONSTEXPR explicit DumpFormats(const char* value) {
    for (int count = 1; count <= kDumpWidth; ++count) {
      char* end = append(text[count - 1], "%s block %lld %s %lld [%lld]:");
      for (int i = 0; i < count; ++i) end = append(end, value);
      append(end, "\n");
    }
  }

  static PLUMB_CONSTEXPR char* append(char* end, const char* part) {
    while (*part != 0) *end++ = *part++;
    return end;
  }
};

PLUMB_DEVICE long long block_index() {
  return blockIdx.x + gridDim.x * (blockIdx.y + static_cast<long long>(gridDim.y) * blockIdx.z);
}

template <class T>
PLUMB_DEVICE double printable(T value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    return static_cast<double>(value);
  } else if constexpr (std::is_same_v<T, Nibble>) {
    return value.bits;
  } else {
    return static_cast<float>(value);
  }
}

template <bool Whole>
__device__ __noinline__ void print_line(const char* label, const char* kind, long long line, long long first, int count,
                                        const double (&v)[kDumpWidth]) {
  static constexpr DumpFormats kFormats(Whole ? " %.0f" : " %g");
  printf(kFormats.text[count - 1], label, block_index(), kind, line, first, v[0], v[1], v[2], v[3], v[4], v[5], v[6],
         v[7], v[8], v[9], v[10], v[11], v[12], v[13], v[14], v[15]);
}

template <class Read>
PLUMB_DEVICE void dump_line(const char* label, const char* kind, long long line, long long length, Range elements,
                            Read read) {
  const long long step = elements.step > 1 ? elements.step : 1;
  const long long end = elements.end < length ? elements.end : length;
  double values[kDumpWidth] = {};
  int count = 0;
#pragma unroll 1
  for (long long index = elements.begin > 0 ? elements.begin : 0; index < end; index += step) {
    values[count++] = printable(read(static_cast<int>(index)));
    if (count < kDumpWidth && index + step < end) continue;
    print_line<std::is_integral_v<decltype(read(0))>>(label, kind, line, index - (count - 1) * step, count, values);
    count = 0;
  }
}

/// `at(row, col)` gives an element's pointer.
template <class At>
PLUMB_DEVICE void dump_rows(const char* label, long long rows, long long cols, const Select& select, At at) {
  if (!select.blocks.contains(block_index()) || thread_index() != select.threads.begin) return;
#pragma unroll 1
  for (int row = 0; row < rows && row < select.rows.end; ++row) {
    if (!select.rows.contains(row)) continue;
    dump_line(label, "row", row, cols, select.elements, [&](int col) { return load(at(row, col)); });
  }
}

}  // namespace detail

/// A fragment or a RegisterTile, by thread.
template <class T, int Count>
PLUMB_DEVICE void dump(const char* label, const Fragment<T, Count>& values, const Select& select = {}) {
  if (!select.blocks.contains(detail::block_index()) || !select.threads.contains(thread_index())) return;
  const Fragment<T, Count> own = values;  // Only this copy goes to local memory.
  detail::dump_line(label, "thread", thread_index(), Count, select.elements, [&](int i) { return own.get(i); });
}

/// A tile by rows and columns, whatever its layout, as far as its edge.
template <TileLike Tile>
PLUMB_DEVICE void dump(const char* label, const Tile& tile, const Select& select = {}) {
  detail::dump_rows(label, value_of(tile.valid_rows()), value_of(tile.valid_cols()), select,
                    [&](int row, int col) { return tile.at(row, col); });
}

/// A view of any rank.
template <class Pointer, class Extents, class Strides>
PLUMB_DEVICE void dump(const char* label, const View<Pointer, Extents, Strides>& view, const Select& select = {}) {
  constexpr int kLast = Extents::kSize - 1;
  [&]<std::size_t... Dim>(std::index_sequence<Dim...>) {
    const long long extents[] = {static_cast<long long>(value_of(extent<Dim>(view)))...};
    long long rows = 1;
    for (int dim = kLast; dim-- > 0;) rows *= extents[dim];
    detail::dump_rows(label, rows, extents[kLast], select, [&](long long row, int col) {
      long long index[kLast + 1];
      index[kLast] = col;
      for (int dim = kLast; dim-- > 0; row /= extents[dim]) index[dim] = row % extents[dim];
      return view.at(index[Dim]...);
    });
  }(std::make_index_sequence<kLast + 1>{});
}

/// A shared tile in the order of its addresses, which shows its swizzle. A row is one row of a strip.
template <class T, int Rows, int Cols, int Width>
PLUMB_DEVICE void dump_stored(const char* label, const SharedTile<T, Rows, Cols, Width>& tile,
                              const Select& select = {}) {
  using Tile = SharedTile<T, Rows, Cols, Width>;
  dump(label, row_major(tile.data(), Rows * Tile::kStrips, Tile::kStripCols, Tile::kStripCols), select);
}

}  // namespace plumb
