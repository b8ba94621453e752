// The scales of a quantised operand, which is seen as [batch, rows, K] whether it is A or B.
#pragma once

#include <cstdint>

#include "plumb/core/operand.hpp"
#include "plumb/core/ptr.hpp"

namespace plumb::detail {

/// The values of K that the GPU's FP8 kernels sum before they apply scales.
inline constexpr int kFp8Block = 128;

/// The first and last row of a matrix of FP8 scales are less than this many elements apart.
inline constexpr std::int64_t kLargestScaleSpan = std::int64_t{1} << 31;

/// In a K split, the column of scales with which a group that starts at `begin` begins. No group reaches the next's.
constexpr std::int64_t first_block(std::int64_t group, std::int64_t begin) { return begin / kFp8Block + group; }

/// The `group_shift` of INT4 scales that cover whole rows, which are never longer.
inline constexpr int kWholeRowShift = 30;

/// All of a Scaling that leads to no memory.
struct ScaleLayout {
  Format format;
  DType type;
  std::int64_t row_stride, col_stride, first_row;
};

struct Scaling {
  Operand scales;  ///< Has stride 0 along an extent of 1. In the 128x4 layout, `row_stride` is that of 128 rows.
  Operand global;
  Operand zero_points;         ///< INT4's, if it has any. They have the shape of the scales.
  std::int64_t first_row = 0;  ///< The operand's row 0 is this row of the one that the scales were made for.
  Format format = Format::none;
  bool tiled = false;            ///< The 128x4 layout.
  std::uint8_t group_shift = 0;  ///< What an INT4 scale covers of K, as a power of two.

  [[nodiscard]] constexpr bool present() const { return format != Format::none; }
  [[nodiscard]] constexpr ScaleLayout layout() const {
    return {format, scales.type, scales.row_stride, scales.col_stride, first_row};
  }

  [[nodiscard]] constexpr int depth_shift() const { return format == Format::int4 ? group_shift : k_shift(format); }

  /// The column of scales for this K, and how many columns an unsplit K has.
  [[nodiscard]] constexpr std::int64_t column_of(std::int64_t k) const { return k >> depth_shift(); }
  [[nodiscard]] constexpr std::int64_t columns(std::int64_t k) const {
    return format == Format::int4 ? column_of(k - 1) + 1 : scale_cols(format, k);
  }

  [[nodiscard]] constexpr std::uintptr_t zero_point_address(std::int64_t batch, std::int64_t row,
                                                            std::int64_t group) const {
    return zero_points.address_of(batch, first_row + row, group);
  }

  [[nodiscard]] constexpr std::uintptr_t address_of(std::int64_t batch, std::int64_t row, std::int64_t block) const {
    row += first_row;
    if (!tiled) return scales.address_of(batch, row >> row_shift(format), block);
    return scales.address_of(batch, row >> 7, 0) + (block >> 2) * 512 + (row & 31) * 16 + (row >> 5 & 3) * 4 +
           (block & 3);
  }

  /// `T` is as wide as a scale.
  template <class T>
  [[nodiscard]] constexpr Ptr<T, Space::global> at(std::int64_t batch, std::int64_t row, std::int64_t block) const {
    return unsafe_assume<T, Space::global>(address_of(batch, row, block));
  }

  [[nodiscard]] constexpr Scaling from(std::int64_t matrix, std::int64_t row) const {
    Scaling part = *this;
    part.scales.address = scales.address_of(matrix, 0, 0);
    part.global.address = global.address_of(matrix, 0, 0);
    part.zero_points.address = zero_points.address_of(matrix, 0, 0);
    part.first_row += row;
    return part;
  }
};

}  // namespace plumb::detail
