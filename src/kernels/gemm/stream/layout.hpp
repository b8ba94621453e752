// Where things lie in the streaming kernel's shared memory. Lane 4 * g + q multiplies rows g and g + 8 of a tile, and
// of each 64 values of K the q-th 16: one NVFP4 block, and one sector of activations. In INT4 it has the q-th 8 of each
// 32, so that no MMA mixes two groups.
#pragma once

#include "steps/stream.hpp"

namespace plumb::detail::stream {

/// In a slot. The swizzle spreads over the banks the same 32 bytes of four rows, and the same 16 of eight.
template <Integer Offset>
constexpr auto code_offset(int row, Offset byte) {
  constexpr int kUnit = gcd(factor_of<Offset>, 16);
  const int chunk = row % 4 * 2 + row / 4 % 2;
  return row * Constant<kSliceK / 2>{} + (value_of(byte) / kUnit ^ chunk * (16 / kUnit)) * Constant<kUnit>{};
}

/// From the codes of one of the first four rows to the same of the row `rows` further on, a multiple of four.
template <class Pointer>
constexpr auto rows_below(Pointer codes, int rows) {
  return (codes ^ rows / 4 % 2 * Constant<16>{}) + rows * Constant<kSliceK / 2>{};
}

/// Likewise for a chunk of weights of 8 or 16 bits, where two rows are read together.
template <Format Weights>
constexpr auto chunk_offset(int row, int chunk) {
  return row * Constant<code_bytes(Weights) / kTileRows>{} + (chunk ^ row % 2 * 4) * Constant<16>{};
}

/// In a slot. `byte` counts from the aligned word in which the row's slice starts.
template <Integer Offset>
constexpr auto scale_offset(int row, Offset byte) {
  return Constant<kCodeBytes>{} + row * Constant<kScaleBytes>{} + byte;
}

/// Likewise, for one of the first 8 rows. Those of the row 8 further on follow.
template <Integer Offset>
constexpr auto zero_point_offset(int row, Offset byte) {
  return Constant<kCodeBytes + kTileRows * kScaleBytes>{} + row * Constant<2 * kZeroPointBytes>{} + byte;
}

/// Among a slice's rows of 16-bit activations, of which a row's four lanes take `Share` values in turn. The swizzle
/// puts two rows in different banks. Padding would too, but cp.async is several times slower to a line that is not
/// aligned.
template <int Share>
constexpr auto staged_offset(int row, int chunk) {
  return row * Constant<kSliceK>{} + (chunk ^ row % 2 * (Share == 8 ? 4 : 1)) * Constant<8>{};
}

/// Among a warp's sums, those of weights g and g + 8 by rows `2 * pair` and the next of the band.
constexpr auto sum_offset(int g, int pair) { return (pair * 8 + (g ^ (2 * pair & 6))) * Constant<4>{}; }

}  // namespace plumb::detail::stream
