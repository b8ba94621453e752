// An input as the kernels read it: a batch of lines, which run along K or along the output's own dimension.
#pragma once

#include <cstdint>
#include <optional>

#include "plumb/core/aligned_rows.hpp"

namespace plumb::detail {

/// No view reaches further than this from its first element, so sums of a few offsets cannot overflow.
inline constexpr std::int64_t kMaxSpanBytes = std::int64_t{1} << 58;

struct Lines {
  std::uintptr_t address = 0;
  std::int64_t batch = 1;  ///< 1 where one matrix serves the whole batch.
  std::int64_t count = 0, length = 0;
  std::int64_t batch_stride = 0, pitch = 0;
  std::int64_t step = 1;  ///< Between the elements of a line.
  int element_bytes = 2;
  Major major = Major::k;

  [[nodiscard]] constexpr std::int64_t k() const { return major == Major::k ? length : count; }

  /// The same elements, with the lines running the other way.
  [[nodiscard]] constexpr Lines crosswise() const {
    return {address, batch,         length,
            count,   batch_stride,  step,
            pitch,   element_bytes, major == Major::k ? Major::mn : Major::k};
  }
};

enum class Fit : std::uint8_t {
  aligned,    // TMA and cp.async can read it.
  shiftable,  // Its lines are contiguous but not 16-byte aligned, and TMA can read them by class.
  scattered,  // Only single loads can read it.
};

constexpr std::int64_t magnitude(std::int64_t stride) { return stride < 0 ? -stride : stride; }

/// `operand` is [batch, extent, k]: A as it is, or B transposed. Lines of 4-bit codes are counted in bytes.
constexpr Lines lines_of(const Operand& operand, std::int64_t batch, std::int64_t extent, std::int64_t k) {
  if (is_4_bit(operand.type)) k /= 2;
  const Lines along_k{.address = operand.address,
                      .batch = operand.batch_stride == 0 ? 1 : batch,
                      .count = extent,
                      .length = k,
                      .batch_stride = operand.batch_stride,
                      .pitch = operand.row_stride,
                      .step = operand.col_stride,
                      .element_bytes = size_of(operand.type),
                      .major = Major::k};
  if (along_k.step == 1) return along_k;
  if (along_k.pitch == 1) return along_k.crosswise();
  // A line of one element is contiguous whatever its stride.
  if (k == 1 || extent == 1) {
    Lines lines = k == 1 ? along_k : along_k.crosswise();
    lines.step = 1;
    return lines;
  }
  return magnitude(along_k.step) <= magnitude(along_k.pitch) ? along_k : along_k.crosswise();
}

/// The way back, for unquantised lines that are contiguous.
constexpr Operand operand_of(const Lines& lines, DType type) {
  const Operand by_lines{lines.address, lines.batch_stride, lines.count == 1 ? 0 : lines.pitch,
                         lines.length == 1 ? 0 : 1, type};
  return lines.major == Major::k ? by_lines : by_lines.transposed();
}

constexpr Fit fit_of(const Lines& lines) {
  constexpr std::int64_t kStrideLimit = std::int64_t{1} << 35;  // TMA's 2^40 bytes, for 8 lines of 4-byte elements.
  const std::int64_t chunk = 16 / lines.element_bytes;
  const bool forward_lines = lines.count == 1 || (lines.pitch >= lines.length && lines.pitch < kStrideLimit);
  const bool whole_chunk_batches =
      lines.batch_stride >= 0 && lines.batch_stride < kStrideLimit && lines.batch_stride % chunk == 0;
  if (lines.step != 1 || !forward_lines || !whole_chunk_batches) return Fit::scattered;
  if (lines.address % 16 == 0 && lines.pitch % chunk == 0) return Fit::aligned;
  return lines.count >= 8 ? Fit::shiftable : Fit::scattered;
}

constexpr bool is_aligned_along_k(const Lines& lines) {
  return lines.major == Major::k && fit_of(lines) == Fit::aligned;
}

/// The lines as a type that proves their alignment. Those of Fit::aligned have it. `T` is as for aligned_rows().
template <class T, int Align = 16>
constexpr std::optional<AlignedRows<T, Align>> aligned_lines(const Lines& lines) {
  const int units = lines.element_bytes / int{sizeof(T)};
  return aligned_rows<T, Align>(
      {lines.address, lines.batch_stride * units, lines.pitch * units, lines.step, DType::e8m0});
}

/// `lines`, turned to the direction that its aligned copy takes.
Lines repack_source(const Lines& lines);

/// The same lines at `address`, each aligned.
Lines aligned_copy(const Lines& lines, std::uintptr_t address = 0);

inline Lines repacked(const Lines& lines) { return aligned_copy(repack_source(lines)); }

/// What an aligned_copy() takes, or 2^58 if that is less.
std::int64_t bytes_of_copy(const Lines& copy);

}  // namespace plumb::detail
