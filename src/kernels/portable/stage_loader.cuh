// Fills a stage's tile of one operand: by cp.async where its lines are on the 16-byte grid, else through registers.
#pragma once

#include <cstdint>

#include "kernels/portable/chunk_reader.cuh"
#include "kernels/portable/stage.cuh"
#include "plumb/gemm/work.hpp"
#include "plumb/ptx/thread.cuh"

namespace plumb::detail {

template <class Tile>
PLUMB_DEVICE void load_lines(const Lines& lines, bool aligned, int batch, std::int64_t first_line,
                             Multiple<8, std::int64_t> first_along, Tile to) {
  using T = typename Tile::Element;
  constexpr int kChunksPerLine = Tile::kLength / kChunk<T>;
  constexpr int kLinesPerPass = kPortableThreads / kChunksPerLine;
  // Opaque, or all that follows from it is computed for every layout outside the main loop, and spills.
  const unsigned thread = ptx::opaque(threadIdx.x);
  const auto my_line = static_cast<int>(thread / kChunksPerLine);
  const auto along = static_cast<int>(thread % kChunksPerLine) * Constant<kChunk<T>>{};

  if (!aligned) {
#pragma unroll 1
    for (int line = my_line; line < Tile::kLines; line += 2 * kLinesPerPass) {
      const ChunkReader<T> first(lines, batch, first_line + line, (first_along + along).value());
      const ChunkReader<T> second(lines, batch, first_line + line + kLinesPerPass, (first_along + along).value());
      store(to.in_line(line, along), first.get(lines));
      store(to.in_line(line + kLinesPerPass, along), second.get(lines));
    }
    return;
  }

  const auto pitch = (lines.pitch >> (kChunk<T> == 8 ? 3 : 2)) * Constant<kChunk<T>>{};
  auto from = unsafe_assume<T, Space::global, 16>(lines.address + batch * lines.batch_stride * sizeof(T)) +
              ((first_line + my_line) * pitch + first_along + along);
  const auto copy_chunks = [&](auto valid_elements) {
#pragma unroll
    for (int line = 0; line < Tile::kLines; line += kLinesPerPass) {
      load_async<kChunk<T>>(to.in_line(my_line + line, along), from, valid_elements(line));
      from = from + pitch * Constant<kLinesPerPass>{};
    }
  };
  const auto rows = static_cast<int>(min(lines.count - first_line, std::int64_t{Tile::kLines}));
  const auto cols = static_cast<int>(min(lines.length - first_along.value(), std::int64_t{Tile::kLength}));
  if (rows == Tile::kLines && cols == Tile::kLength) return copy_chunks([](int /*line*/) { return kChunk<T>; });
  const int in_chunk = min(max(cols - along.value(), 0), kChunk<T>);
  copy_chunks([&](int line) { return my_line + line < rows ? in_chunk : 0; });
}

template <int Extent, class T>
PLUMB_DEVICE void load_operand(const Lines& lines, bool aligned, Origin origin, int step, StageMemory<T> to) {
  const auto k = widen(step) * Constant<kPortableTileK<T>>{};
  if (lines.major == Major::k) {
    load_lines(lines, aligned, origin.batch, origin.first.value(), k, StageTile<T, Major::k, Extent>{to});
  } else {
    load_lines(lines, aligned, origin.batch, k.value(), origin.first, StageTile<T, Major::mn, Extent>{to});
  }
}

}  // namespace plumb::detail
