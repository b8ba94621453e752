// The forms of OpenSums::add_product() for FP8 and for block scales. Both take K-major tiles of codes, seen as 16-bit
// elements, since every instruction reads 32 bytes of each row.
#pragma once

#include <cstdint>

#include "plumb/tile/tcgen05.cuh"

namespace plumb::detail {

PLUMB_DEVICE std::uint32_t fp8_types(DType a, DType b) {
  return pair_types(int{a == DType::e5m2}, int{b == DType::e5m2});
}

struct Fp8Form {
  DType a, b;
  Multiple<16> cols;

  PLUMB_DEVICE void start(std::uint32_t sums, MatrixDescriptor<Major::k> x, MatrixDescriptor<Major::k> y, int /*step*/,
                          bool add) const {
    const std::uint32_t types = fp8_types(a, b);
    ptx::tcgen05_mma_f8(sums, pair_descriptor(x), pair_descriptor(y), pair_shape(cols) | kSumsInFp32 | types, add);
  }
};

/// Four scales for each of 128 rows, in the 128x4 layout.
using ScaleBlock = SharedTile<std::uint8_t, 32, 16, 0>;

/// Each `Block` values have a scale: 16 an unsigned E4M3, or 32 an E8M0. A stage's lie in 16 columns of tensor memory
/// for each band of 128 rows. Band 0 is the block's A, and the next `BandsOfB` are the whole of B.
template <int Bits, int Block, int BandsOfB>
struct BlockScaledForm {
  DType a, b;
  Multiple<16> cols;
  std::uint32_t scales;

  /// Starts the copy, in both blocks, of the `word`th four scales of a band's rows. Later products wait for it.
  PLUMB_DEVICE void copy_scales(ScaleBlock from, int band, int word) const {
    constexpr std::uint64_t kEightRows = std::uint64_t{8 * ScaleBlock::kCols / 16} << 32;
    const MatrixDescriptor<Major::k> source{kEightRows | (from.data().address() & 0x3FFFF) >> 4};
    ptx::tcgen05_cp(column_of(band, word), pair_descriptor(source));
  }

  PLUMB_DEVICE void start(std::uint32_t sums, MatrixDescriptor<Major::k> x, MatrixDescriptor<Major::k> y, int step,
                          bool add) const {
    constexpr std::uint32_t kE2m1 = 1, kScalesInE8m0 = 1 << 23;
    const int scale = step * (256 / Bits) / Block;
    const std::uint32_t first_bytes = scale % 4 << 4 | scale % 4 << 29;
    const std::uint32_t types = Bits == 4 ? pair_types(kE2m1, kE2m1) : fp8_types(a, b);
    const std::uint32_t instruction = pair_shape(cols) | types | first_bytes | (Block == 32 ? kScalesInE8m0 : 0);
    ptx::tcgen05_mma_scaled<Bits, Block>(sums, pair_descriptor(x), pair_descriptor(y), instruction,
                                         column_of(0, scale / 4), column_of(1, scale / 4), add);
  }

 private:
  /// An instruction finds B's second band right behind its first.
  [[nodiscard]] PLUMB_DEVICE std::uint32_t column_of(int band, int word) const {
    return scales + 4 * (band == 0 ? word : 4 + word * BandsOfB + band - 1);
  }
};

}  // namespace plumb::detail
