#pragma once

#include "plumb/core/ptr.hpp"
#include "plumb/layout/coordinate.hpp"
#include "plumb/layout/swizzle.hpp"

namespace plumb {
namespace detail {

/// The widest swizzle that a row of this many bytes fills a whole number of times.
PLUMB_HOST_DEVICE constexpr int widest_swizzle(int row_bytes) {
  const auto width = static_cast<int>(gcd(row_bytes, 128));
  return width >= 32 ? width : 0;
}

}  // namespace detail

/// A row-major tile of shared memory, laid out as TMA writes it and wgmma reads it: in strips `SwizzleBytes` wide,
/// whose 16-byte chunks are permuted by row. With no swizzle it is one plain strip. Threads cannot write a tile of
/// const elements, though TMA can, and wgmma reads no other kind: so no write can reach it without its proxy fence.
template <class T, int Rows, int Cols, int SwizzleBytes = detail::widest_swizzle(Cols * bits_of<T> / 8)>
class SharedTile {
 public:
  using Element = T;
  static constexpr int kRows = Rows;
  static constexpr int kCols = Cols;
  static constexpr int kSwizzleBytes = SwizzleBytes;
  static constexpr int kStripCols = SwizzleBytes == 0 ? Cols : SwizzleBytes * 8 / bits_of<T>;
  static constexpr int kStrips = Cols / kStripCols;
  static constexpr int kElements = Rows * Cols;
  static constexpr int kBytes = kElements * bits_of<T> / 8;
  static constexpr Coordinate kContiguous = {1, 128 / bits_of<T>};
  /// The hardware swizzles address bits, so a tile must start where the pattern does.
  static constexpr int kAlign = SwizzleBytes == 0 ? 128 : 8 * SwizzleBytes;

  static_assert(SwizzleBytes == 0 || SwizzleBytes == 32 || SwizzleBytes == 64 || SwizzleBytes == 128,
                "plumb: a swizzle is 32, 64 or 128 bytes wide, or 0 for none");
  static_assert(Cols % kStripCols == 0 && (SwizzleBytes == 0 || Rows % 8 == 0),
                "plumb: a swizzled tile needs a multiple of 8 rows, each a multiple of the swizzle's width");

  template <int AlignBits>
  PLUMB_HOST_DEVICE constexpr explicit SharedTile(BitPtr<T, Space::shared, AlignBits> data)
      : data_(unsafe_assume<T, Space::shared, kAlign>(data.address())) {
    static_assert(AlignBits >= 8 * kAlign,
                  "plumb: this shared tile's storage is not proven to start on its swizzle pattern, which would "
                  "permute it silently; give its arena slot the alignment Tile::kAlign");
  }

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Ptr<T, Space::shared, kAlign> data() const { return data_; }

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Constant<Rows> valid_rows() const { return {}; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Constant<Cols> valid_cols() const { return {}; }

  /// The `index`th band of `BandRows` rows, as a tile that TMA and wgmma can take.
  template <int BandRows>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr SharedTile<T, BandRows, Cols, SwizzleBytes> band(int index) const {
    static_assert(kStrips == 1 && Rows % BandRows == 0,
                  "plumb: a band must divide its tile, whose rows must be no wider than its swizzle; for plain copies "
                  "use tile_of()");
    return SharedTile<T, BandRows, Cols, SwizzleBytes>(data_ + index * Constant<BandRows * Cols>{});
  }

  /// The element's place. A swizzle moves whole 16-byte chunks, so it leaves at most that much alignment.
  template <Integer Row, Integer Col>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto at(Row row, Col col) const {
    if constexpr (SwizzleBytes == 0) {
      return data_ + (row * Constant<Cols>{} + col);
    } else {
      constexpr int kChunk = 128 / bits_of<T>;
      constexpr Swizzle kChunkSwizzle{.bits = SwizzleBytes == 128 ? 3 : SwizzleBytes / 32, .base = 0, .shift = 3};
      const auto column = static_cast<unsigned>(value_of(col));
      const unsigned strip_row = column / kStripCols * Rows + value_of(row);
      const unsigned chunk = kChunkSwizzle((strip_row * kStripCols + column % kStripCols) / kChunk);
      return data_ +
             detail::MultipleAccess::make<detail::gcd(factor_of<Col>, kChunk)>(chunk * kChunk + column % kChunk);
    }
  }

 private:
  Ptr<T, Space::shared, kAlign> data_;
};

}  // namespace plumb
