// The portable kernel's shared memory, and the order in which its threads fill it. An operand's tile is stored in
// strips 128 bytes wide, one below the other. Each pass of the block copies 32 lines of a strip, a chunk a thread.
#pragma once

#include <cstdint>

#include "plumb/core/aligned_rows.hpp"
#include "plumb/core/arena.hpp"
#include "problem/gate.hpp"
#include "problem/lines.hpp"
#include "steps/kernels.hpp"

namespace plumb::detail {

inline constexpr int kPortableThreads = 256;
inline constexpr int kLinesPerPass = kPortableThreads / 8;

/// The elements in 16 bytes.
template <class T>
inline constexpr int kChunk = 16 / sizeof(T);

/// The elements in 128 bytes: a strip's width, and a stage's share of K.
template <class T>
inline constexpr int kStrip = 8 * kChunk<T>;

template <class T>
using StageMemory = Ptr<T, Space::shared, 128>;

/// A stage holds 128 bytes of each row of A and of each column of B.
struct PortableSharedPlan {
  Arena<128> arena;
  Slot<std::byte, 128> stages;

  PLUMB_HOST_DEVICE constexpr PortableSharedPlan(int tile_m, int tile_n, int count)
      : stages(arena.add<std::byte, 128>(count * (tile_m + tile_n) * 128)) {}
};

constexpr int portable_shared_bytes(const KernelRow& row) {
  return static_cast<int>(PortableSharedPlan(row.tile_m, row.tile_n, row.stages).arena.bytes());
}

/// Where in a tile the byte of a line and strip lies. Chunks are permuted so that the lines which a warp reads together
/// fall in different banks: 8 lines of 16 bytes, or 4 of 32 for MN-major floats, which ldmatrix cannot transpose.
/// The map is linear under XOR, so a thread's own part of an address and a constant part can be mapped separately.
template <class T>
PLUMB_HOST_DEVICE constexpr unsigned stage_byte(Major major, unsigned line, unsigned along) {
  const unsigned key = sizeof(T) == 4 && major == Major::mn ? line % 4 * 2 : line % 8;
  return ((along / kStrip<T> * kStrip<T> + line) * 128 + along % kStrip<T> * sizeof(T)) ^ key * 16;
}

/// A move within an operand.
struct Move {
  int lines, along;
};

/// An input, with the distances that the kernel would otherwise keep in registers. Pass p lies `p % 2` odd moves and
/// `p / 2` even ones from the first.
struct PortableInput {
  Lines lines;
  bool aligned;
  char padding[3];  ///< Without a name, nvcc copies it through local memory for sm_100.
  Move odd, even;
  AlignedRows<std::byte> chunks;  ///< The lines, if aligned. Likewise the next.
  Multiple<16, std::int64_t> odd_bytes, even_bytes, step_bytes;
  int odd_rows;  ///< How far the odd move goes along M or N.
};

/// Only K-major lines can come in bands. A pass loads one.
constexpr PortableInput portable_input(const Lines& lines, RowBands bands = {}) {
  static_assert(kLinesPerPass == RowBands::kRows);
  const int chunk = 16 / lines.element_bytes;
  const int strip = 8 * chunk;
  const bool along_k = lines.major == Major::k;
  const Move odd = along_k || strip > kLinesPerPass ? Move{bands.row(0, 1), 0} : Move{0, strip};
  const Move even = along_k ? Move{bands.row(0, 2), 0} : Move{0, 2 * kLinesPerPass};
  const Move step = along_k ? Move{0, strip} : Move{strip, 0};
  const auto aligned = aligned_lines<std::byte>(lines);
  const AlignedRows<std::byte> chunks = aligned.value_or(AlignedRows<std::byte>{});
  const auto bytes = [&](Move move) { return move.lines * chunks.row_stride + move.along / chunk * Constant<16>{}; };
  return {lines,  aligned.has_value(), {},          odd,         even,
          chunks, bytes(odd),          bytes(even), bytes(step), along_k ? odd.lines : odd.along};
}

/// The values of K in the last step.
constexpr int last_step_k(const Lines& lines) {
  return static_cast<int>((lines.k() - 1) & (128 / lines.element_bytes - 1)) + 1;
}

}  // namespace plumb::detail
