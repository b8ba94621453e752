#include "isa/matrix.hpp"

#include <cstring>

#include "isa/tensor_map.hpp"

namespace plumb::sim {
namespace {

using Eight = float __attribute__((vector_size(32)));

/// Calls `body(unpack, values in a word)`, where `unpack(word, to, stride)` spreads those values out.
template <class Body>
void with_unpacker(Format format, Body body) {
  const auto by_table = [&]<int Bits>() {
    body(
        [table = values_of(format)](std::uint32_t word, float* to, int stride) {
          for (int i = 0; i < 32 / Bits; ++i) to[i * stride] = table[word >> i * Bits & ((1U << Bits) - 1)];
        },
        32 / Bits);
  };
  if (bits_of(format) == 16) return by_table.template operator()<16>();
  if (bits_of(format) == 8) return by_table.template operator()<8>();
  if (bits_of(format) == 4) return by_table.template operator()<4>();
  body([](std::uint32_t word, float* to, int /*stride*/) { *to = std::bit_cast<float>(word & 0xFFFF'E000); }, 1);
}

}  // namespace

void unpack_a(const Warp& warp, std::span<const Value> registers, Format format, TileA& a) {
  with_unpacker(format, [&](auto unpack, int per_word) {
    for (std::size_t i = 0; i < registers.size(); ++i) {
      const Row<std::uint32_t>& words = warp.row<std::uint32_t>(registers[i]);
      for (int lane = 0; lane < kLanes; ++lane) {
        unpack(words[lane], &a[16 * per_word * (i / 2 * 4 + lane % 4) + i % 2 * 8 + lane / 4], 16);
      }
    }
  });
}

void unpack_b(const Warp& warp, std::span<const Value> registers, Format format, Strided b) {
  with_unpacker(format, [&](auto unpack, int per_word) {
    for (std::size_t i = 0; i < registers.size(); ++i) {
      const Row<std::uint32_t>& words = warp.row<std::uint32_t>(registers[i]);
      for (int lane = 0; lane < kLanes; ++lane) {
        float* to = b.data + lane / 4 * b.line_stride + per_word * (4 * i + lane % 4) * b.depth_stride;
        unpack(words[lane], to, b.depth_stride);
      }
    }
  });
}

// Register 2h + e of lane 4r + q holds row 8h + r of column 2q + e.
void multiply_tile(const Warp& warp, const TileA& a, Strided b, int depth, std::span<const Value> c,
                   std::span<const Value> d) {
  Row<std::uint32_t> results[4];
  for (int e = 0; e < 2; ++e) {
    Eight sums[2][4] = {};
    for (int k = 0; k < depth; ++k) {
      Eight upper, lower;
      std::memcpy(&upper, &a[16 * k], sizeof upper);
      std::memcpy(&lower, &a[16 * k + 8], sizeof lower);
      for (int q = 0; q < 4; ++q) {
        const float factor = b.data[(2 * q + e) * b.line_stride + k * b.depth_stride];
        sums[0][q] += upper * factor;
        sums[1][q] += lower * factor;
      }
    }
    for (int h = 0; h < 2; ++h) {
      const auto columns = std::bit_cast<std::array<std::array<float, 8>, 4>>(sums[h]);
      Row<float> products, before{};
      for (int r = 0; r < 8; ++r) {
        for (int q = 0; q < 4; ++q) products[4 * r + q] = columns[q][r];
      }
      if (!c.empty()) before = std::bit_cast<Row<float>>(warp.row<std::uint32_t>(c[2 * h + e]));
      for (int lane = 0; lane < kLanes; ++lane)
        results[2 * h + e][lane] = bits_of_result(before[lane] + products[lane]);
    }
  }
  for (int i = 0; i < 4; ++i) warp.row<std::uint32_t>(d[i]) = results[i];
}

std::uint32_t SharedOperand::address_of(std::uint32_t line_or_depth, std::uint32_t index) const {
  // Eight lines or depths, each as wide as the swizzle, lie together. The two offsets lead to the other such atoms.
  const std::uint32_t atom = line_or_depth / 8, byte = 16 * index;
  std::uint32_t address = start + line_or_depth % 8 * swizzle_bytes;
  if (is_across && swizzle_bytes == 16) {
    address += atom * leading_offset + index * stride_offset;
  } else {
    address += atom * stride_offset + (byte & (swizzle_bytes - 1)) +
               (byte >> std::countr_zero(swizzle_bytes)) * leading_offset;
  }
  return swizzled(address, swizzle_bytes);
}

SharedOperand wgmma_operand(std::uint64_t descriptor, bool is_across, Format format) {
  constexpr std::uint32_t kSwizzles[] = {16, 0, 128, 0, 64, 0, 32, 0};
  constexpr std::uint64_t kFields = 0xE000'3FFF'3FFF'3FFF, kBaseOffset = 7ULL << 49;
  const std::uint32_t swizzle_bytes = kSwizzles[descriptor >> 61];
  // The base offset shifts the swizzle's pattern, so without one it means nothing.
  const std::uint64_t understood = kFields | (swizzle_bytes == 16 ? kBaseOffset : 0);
  if (swizzle_bytes == 0 || (descriptor & ~understood) != 0) {
    fail(Fault::not_simulated, "the matrix descriptor ", hex(descriptor));
  }
  const auto field = [&](int shift) { return static_cast<std::uint32_t>(descriptor >> shift & 0x3FFF) * 16; };
  return {field(0), field(16), field(32), swizzle_bytes, is_across, format};
}

SharedOperand tcgen05_operand(std::uint64_t descriptor, bool is_across, Format format) {
  constexpr std::uint64_t kVersion = 1ULL << 46;
  if ((descriptor & kVersion) == 0)
    fail(Fault::illegal, "bit 46 of the matrix descriptor ", hex(descriptor), " is clear");
  return wgmma_operand(descriptor & ~kVersion, is_across, format);
}

void read_operand(Accessor& reader, std::uint32_t rank, const SharedOperand& operand, int first, int count,
                  Strided to) {
  with_unpacker(operand.format, [&](auto unpack, int per_word) {
    const int per_piece = 4 * per_word;
    const auto read_piece = [&](std::uint32_t offset, float* values, int stride) {
      std::uint32_t words[4];
      std::memcpy(words, reader.touch(Space::shared, rank << kRankShift | offset, sizeof words), sizeof words);
      for (int i = 0; i < 4; ++i) unpack(words[i], values + i * per_word * stride, stride);
    };
    if (!operand.is_across) {
      for (int line = 0; line < count; ++line) {
        for (int piece = 0; piece < 2; ++piece) {
          read_piece(operand.address_of(first + line, piece),
                     to.data + line * to.line_stride + piece * per_piece * to.depth_stride, to.depth_stride);
        }
      }
      return;
    }
    if (count % per_piece != 0) fail(Fault::illegal, "the operand's lines do not fill 16 bytes");
    for (int depth = 0; depth < 2 * per_piece; ++depth) {
      for (int line = 0; line < count; line += per_piece) {
        read_piece(operand.address_of(depth, (first + line) / per_piece),
                   to.data + line * to.line_stride + depth * to.depth_stride, to.line_stride);
      }
    }
  });
}

}  // namespace plumb::sim
