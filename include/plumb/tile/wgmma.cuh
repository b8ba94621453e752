// Hopper's warpgroup matrix multiply: 64 rows by 8 to 256 columns, 32 bytes of K at a time, summed in FP32.
#pragma once

#include <cstdint>

#include "plumb/core/operand.hpp"
#include "plumb/ptx/wgmma.cuh"
#include "plumb/tile/fragment.cuh"
#include "plumb/tile/shared_tile.hpp"

namespace plumb {

/// Where wgmma finds 32 bytes of K of an operand in shared memory.
template <Major Contiguous>
struct MatrixDescriptor {
  std::uint64_t bits;
};

/// The descriptor of the `step`th 32 bytes of K, from row (of A) or column (of B) `first`. A K-major operand's tile
/// is [MN, K]; an MN-major one's is [K, MN].
template <Major Contiguous, class T, int Rows, int Cols, int Width, Integer First>
PLUMB_DEVICE MatrixDescriptor<Contiguous> describe(SharedTile<T, Rows, Cols, Width> tile, First first, int step) {
  using Tile = SharedTile<T, Rows, Cols, Width>;
  static_assert(bits_of<T> <= 16 && Width != 0, "plumb: wgmma reads swizzled tiles of 8- or 16-bit elements");
  static_assert(bits_of<T> == 16 || Contiguous == Major::k,
                "plumb: wgmma cannot transpose FP8; copy the operand into a tile whose rows run along K");
  static_assert(factor_of<First> % (Contiguous == Major::k ? 8 : Tile::kStripCols) == 0,
                "plumb: a wgmma operand must start on its tile's swizzle pattern; build the offset from constants, as "
                "in warpgroup * constant<64>");
  constexpr int kStripBytes = Rows * Width;
  constexpr int kStepsPerStrip = Width / 32;
  constexpr std::uint32_t kSwizzleCode = Width == 128 ? 1 : (Width == 64 ? 2 : 3);
  constexpr std::uint32_t kHigh = kSwizzleCode << 30 | 8 * Width / 16;

  const auto mn = static_cast<std::uint32_t>(value_of(first));
  const std::uint32_t start = Contiguous == Major::k ? mn * Width : mn / Tile::kStripCols * kStripBytes;
  const int advance =
      Contiguous == Major::k ? step / kStepsPerStrip * kStripBytes + step % kStepsPerStrip * 32 : step * 16 * Width;
  // The step is added last, so that all the steps of a stage share the rest.
  const std::uint32_t low =
      (((tile.data().address() + start) & 0x3FFFF) >> 4) + (kStripBytes / 16 << 16) + advance / 16;
  return {std::uint64_t{kHigh} << 32 | low};
}

namespace detail {

template <DType Type>
struct WgmmaOpcode;
template <>
struct WgmmaOpcode<DType::bf16> {
  static constexpr char kOpcode[] = "k16.f32.bf16.bf16";
};
template <>
struct WgmmaOpcode<DType::f16> {
  static constexpr char kOpcode[] = "k16.f32.f16.f16";
};
template <>
struct WgmmaOpcode<DType::e4m3> {
  static constexpr char kOpcode[] = "k32.f32.e4m3.e4m3";
};
template <>
struct WgmmaOpcode<DType::e5m2> {
  static constexpr char kOpcode[] = "k32.f32.e5m2.e5m2";
};

/// Neither operand is negated; then, but for FP8, one transpose flag for each operand in shared memory.
template <DType Type, Major... Contiguous>
struct WgmmaText : WgmmaOpcode<Type> {
  static constexpr char kModifiers[] = ",1,1";
};
template <DType Type, Major A, Major B>
  requires(size_of(Type) == 2)
struct WgmmaText<Type, A, B> : WgmmaOpcode<Type> {
  static constexpr char kModifiers[] = {',', '1', ',', '1', ',', '0' + (A == Major::mn), ',', '0' + (B == Major::mn),
                                        0};
};
template <DType Type, Major B>
  requires(size_of(Type) == 2)
struct WgmmaText<Type, B> : WgmmaOpcode<Type> {
  static constexpr char kModifiers[] = {',', '1', ',', '1', ',', '0' + (B == Major::mn), 0};
};

}  // namespace detail

/// Starts sums = A B, plus the old sums if `add`. Call wgmma_begin() before a group of these and wgmma_commit() after.
template <DType Type, int Count, Major A, Major B>
PLUMB_DEVICE void wgmma(Fragment<float, Count>& sums, MatrixDescriptor<A> a, MatrixDescriptor<B> b, bool add) {
  ptx::wgmma<detail::WgmmaText<Type, A, B>>(sums.words, a.bits, b.bits, add);
}

/// The same with A in registers, which must keep their values until the group has been waited for.
template <DType Type, int Count, class T, int Values, Major B>
PLUMB_DEVICE void wgmma(Fragment<float, Count>& sums, const Fragment<T, Values>& a, MatrixDescriptor<B> b, bool add) {
  ptx::wgmma<detail::WgmmaText<Type, B>>(sums.words, a.words, b.bits, add);
}

PLUMB_DEVICE void wgmma_begin() { ptx::wgmma_fence(); }
PLUMB_DEVICE void wgmma_commit() { ptx::wgmma_commit(); }

/// Waits for all but the latest `InFlight` groups, whose operands may then be overwritten.
template <int InFlight>
PLUMB_DEVICE void wgmma_wait() {
  ptx::wgmma_wait<InFlight>();
}

/// The same for the group that writes `sums`, which may be read only after this.
template <int InFlight = 0, int Count>
PLUMB_DEVICE void wgmma_finish(Fragment<float, Count>& sums) {
  ptx::wgmma_wait<InFlight>();
#pragma unroll
  for (int i = 0; i < Count; ++i) ptx::pin(sums.words[i]);
}

}  // namespace plumb
