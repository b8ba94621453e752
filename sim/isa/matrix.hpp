// What the three generations of tensor cores have in common. Products are exact, and are summed in FP32.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "isa/decoder.hpp"

namespace plumb::sim {

/// A's value in row r at depth k is at `16 * k + r`.
using TileA = std::array<float, 16 * 64>;

/// A warp's 16 rows of A, from its registers.
void unpack_a(const Warp& warp, std::span<const Value> registers, Format format, TileA& a);

/// Where the values of an operand go: that of line i at depth k to `data[i * line_stride + k * depth_stride]`.
struct Strided {
  float* data;
  int line_stride, depth_stride;
};

/// A warp's 8 columns of B, from its registers.
void unpack_b(const Warp& warp, std::span<const Value> registers, Format format, Strided b);

/// `d = c + a * b` for 16 x 8 sums in four registers. `c` may be empty.
void multiply_tile(const Warp& warp, const TileA& a, Strided b, int depth, std::span<const Value> c,
                   std::span<const Value> d);

/// An operand in shared memory. Its lines are the rows of A or the columns of B, and each has 32 bytes of K.
struct SharedOperand {
  /// Where piece `index` of 16 bytes starts: along K in a line, or across the lines at a depth if `is_across`.
  [[nodiscard]] std::uint32_t address_of(std::uint32_t line_or_depth, std::uint32_t index) const;

  std::uint32_t start, leading_offset, stride_offset, swizzle_bytes;
  bool is_across = false;  ///< M-major or N-major.
  Format format = Format::f16;
};

SharedOperand wgmma_operand(std::uint64_t descriptor, bool is_across, Format format);
SharedOperand tcgen05_operand(std::uint64_t descriptor, bool is_across, Format format);

/// Reads `count` lines from `first` on, in the block of this rank.
void read_operand(Accessor& reader, std::uint32_t rank, const SharedOperand& operand, int first, int count, Strided to);

inline int depth_of(Format format) { return 256 / bits_of(format); }

}  // namespace plumb::sim
