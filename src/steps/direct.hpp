// The direct kernel, for vectors and small matrices. Nothing passes through shared memory: a thread has a tile of up to
// 4 x 4 sums, and reads four values of K at a time from global memory. Several threads may share a tile's K, and so may
// several blocks. Its Tiling describes only that split, with each whole matrix as one tile.
#pragma once

#include <algorithm>
#include <cstdint>

#include "steps/gemm.hpp"

namespace plumb::detail::direct {

inline constexpr int kThreadBits = 8;
inline constexpr int kThreads = 1 << kThreadBits;
inline constexpr int kResidentBlocks = 2;

/// What one load reads.
enum class Access : std::uint8_t { four_along_k, four_across_k, one };

constexpr Access access_of(const Lines& lines) {
  const bool aligned =
      lines.element_bytes == 4 ? aligned_lines<float>(lines).has_value() : aligned_lines<Half, 8>(lines).has_value();
  if (!aligned || lines.length % 4 != 0) return Access::one;
  return lines.major == Major::k ? Access::four_along_k : Access::four_across_k;
}

/// For a step of `extent` rows of A, or columns of B.
constexpr int loads_of(Access access, int extent) { return access == Access::one ? 4 * extent : extent; }

/// As many as 64 registers hold.
constexpr int steps_in_flight(int element_bytes, int tile_m, Access a, Access b) {
  const auto words = [&](Access access, int extent) { return (access == Access::one ? 4 : element_bytes) * extent; };
  return std::clamp(64 / (words(a, tile_m) + words(b, 4)), 1, a == Access::one || b == Access::one ? 2 : 4);
}

/// A as it is, or B transposed.
template <class T>
struct Input {
  Ptr<T, Space::global> first;
  std::int64_t batch_stride = 0, row_stride = 0, k_stride = 0;
  AlignedRows<T, 4 * sizeof(T)> quads;  ///< The lines, unless they are read one value at a time.

  Input() = default;
  constexpr explicit Input(const Lines& lines)
      : first(unsafe_assume<T, Space::global>(lines.address)),
        batch_stride(lines.batch_stride),
        row_stride(lines.major == Major::k ? lines.pitch : lines.step),
        k_stride(lines.major == Major::k ? lines.step : lines.pitch),
        quads(aligned_lines<T, 4 * sizeof(T)>(lines).value_or(decltype(quads){})) {}

  [[nodiscard]] constexpr auto at(int batch, int row, int k) const {
    return first + (batch * batch_stride + row * row_stride + k * k_stride);
  }
};

/// Tiles are numbered along a matrix's shorter side first, so that neighbours read the same part of the larger operand.
struct Shape {
  int m, n, k;
  int tiles;
  Divisor along_shorter, along_longer;
  Ways ways;
  Divisor splits;
  int split_steps;
  int items;  ///< A block takes one split of some tiles at a time.
  Access a, b;
  DType type;
};

constexpr std::int64_t tiles_of(const Candidate& plan) {
  return std::int64_t{plan.tiling.batch} * ceil_div(plan.tiling.m, plan.row().tile_m) * ceil_div(plan.tiling.n, 4);
}

constexpr int items_of(const Candidate& plan) {
  return static_cast<int>(ceil_div(tiles_of(plan), kThreads >> plan.ways.bits)) * plan.tiling.splits;
}

constexpr Shape shape_of(const Gemm& step) {
  const Tiling& tiling = step.choice.tiling;
  const Lines &a = step.a.lines, &b = step.b.lines;
  const int down = ceil_div(tiling.m, step.choice.row().tile_m), across = ceil_div(tiling.n, 4);
  return {.m = tiling.m,
          .n = tiling.n,
          .k = static_cast<int>(b.k()),
          .tiles = static_cast<int>(tiles_of(step.choice)),
          .along_shorter = Divisor(tiling.m < tiling.n ? down : across),
          .along_longer = Divisor(tiling.m < tiling.n ? across : down),
          .ways = step.choice.ways,
          .splits = Divisor(tiling.splits),
          .split_steps = round_up<8>(ceil_div(tiling.steps, tiling.splits)).value(),
          .items = items_of(step.choice),
          .a = access_of(a),
          .b = access_of(b),
          .type = step.b.type};
}

}  // namespace plumb::detail::direct
