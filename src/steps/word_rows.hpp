// Rows of scales or zero points at any address and pitch. cp.async brings the aligned words round the wanted bytes, and
// their reader skips to the first.
#pragma once

#include <cstdint>
#include <numeric>

#include "plumb/core/operand.hpp"
#include "plumb/core/ptr.hpp"

namespace plumb::detail {

/// Everything counts bytes.
struct WordRows {
  Ptr<Byte, Space::global, 4> first;  ///< The word in which row 0 starts ...
  int skew = 0;                       ///< ... this far in.
  int length = 0;                     ///< 0 if there are no such rows.
  std::int64_t batch_stride = 0, row_stride = 0;

  [[nodiscard]] constexpr std::int64_t offset(int batch, int row) const {
    return skew + batch * batch_stride + row * row_stride;
  }

  [[nodiscard]] constexpr auto word_at(std::int64_t offset) const { return first + (offset >> 2) * Constant<4>{}; }
  [[nodiscard]] constexpr auto word_of(int batch, int row, int byte) const {
    return word_at(offset(batch, row) + byte);
  }

  /// The most words that a run of `bytes` touches, if it starts at a multiple of that in its row.
  [[nodiscard]] constexpr int words_for(int bytes) const {
    const auto alignment = static_cast<int>(std::gcd(skew | batch_stride | row_stride | bytes, 4));
    return length == 0 ? 0 : ceil_div(bytes + 4 - alignment, 4);
  }
};

constexpr bool has_contiguous_rows(const Operand& x, std::int64_t cols) {
  return !x.present() || cols == 1 || x.col_stride == 1;
}

/// From row `first_row` on, of an operand that has_contiguous_rows().
constexpr WordRows word_rows(const Operand& x, std::int64_t first_row, std::int64_t cols) {
  if (!x.present()) return {};
  const std::uintptr_t address = x.address_of(0, first_row, 0);
  const int bytes = size_of(x.type);
  return {unsafe_assume<Byte, Space::global>(address - address % 4).aligned<4>().value(), static_cast<int>(address % 4),
          static_cast<int>(cols * bytes), x.batch_stride * bytes, x.row_stride * bytes};
}

}  // namespace plumb::detail
