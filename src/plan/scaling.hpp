// The scales of a quantised operand, which is seen as [batch, rows, K] whether it is A or B.
#pragma once

#include <cstdint>

#include "plumb/core/multiple.hpp"
#include "plumb/core/operand.hpp"

namespace plumb::detail {

enum class Format : std::uint8_t {
  none = PLUMB_UNQUANTIZED,
  fp8_tensor = PLUMB_FP8_TENSOR,
  fp8_row = PLUMB_FP8_ROW,
  fp8_1x128 = PLUMB_FP8_1X128,
  fp8_128x128 = PLUMB_FP8_128X128,
  nvfp4 = PLUMB_NVFP4,
  mxfp4 = PLUMB_MXFP4,
};

inline constexpr int kFp8Block = 128;

/// The first and last row of a matrix of FP8 scales are less than this many elements apart.
inline constexpr std::int64_t kLargestScaleSpan = std::int64_t{1} << 31;

constexpr bool is_fp8(Format format) { return format >= Format::fp8_tensor && format <= Format::fp8_128x128; }
constexpr bool is_fp4(Format format) { return format >= Format::nvfp4; }

/// The values of K that share a scale. The formats whose scales do not change along K count as having blocks of 128.
constexpr int block_k(Format format) { return is_fp4(format) ? (format == Format::nvfp4 ? 16 : 32) : kFp8Block; }

constexpr std::int64_t scale_rows(Format format, std::int64_t rows) {
  if (format == Format::fp8_tensor) return 1;
  return format == Format::fp8_128x128 ? ceil_div(rows, kFp8Block) : rows;
}

constexpr std::int64_t scale_cols(Format format, std::int64_t k) {
  return format <= Format::fp8_row ? 1 : ceil_div(k, block_k(format));
}

/// In a K split, the column of scales with which a group that starts at `begin` begins. No group reaches the next's.
constexpr std::int64_t first_block(std::int64_t group, std::int64_t begin) { return begin / kFp8Block + group; }

struct Scaling {
  Operand scales;  ///< Has stride 0 along an extent of 1. In the 128x4 layout, `row_stride` is that of 128 rows.
  Operand global;
  std::int64_t first_row = 0;  ///< The operand's row 0 is this row of the one that the scales were made for.
  Format format = Format::none;
  bool tiled = false;  ///< The 128x4 layout.

  [[nodiscard]] constexpr bool present() const { return format != Format::none; }

  [[nodiscard]] constexpr std::uintptr_t address_of(std::int64_t batch, std::int64_t row, std::int64_t block) const {
    row += first_row;
    if (!tiled) return scales.address_of(batch, format == Format::fp8_128x128 ? row >> 7 : row, block);
    return scales.address_of(batch, row >> 7, 0) + (block >> 2) * 512 + (row & 31) * 16 + (row >> 5 & 3) * 4 +
           (block & 3);
  }

  [[nodiscard]] constexpr Scaling from(std::int64_t matrix, std::int64_t row) const {
    Scaling part = *this;
    part.scales.address = scales.address_of(matrix, 0, 0);
    part.global.address = global.address_of(matrix, 0, 0);
    part.first_row += row;
    return part;
  }
};

}  // namespace plumb::detail
