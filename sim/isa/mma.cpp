// mma.sync, plain and with block scales.

#include "isa/matrix.hpp"

namespace plumb::sim {
namespace {

/// A word of each lane, and which bytes and lanes of those count.
struct Scales {
  [[nodiscard]] float at(const Warp& warp, int lane, int block, Format format) const {
    const std::uint64_t byte = (warp.get(first_byte, lane) & 0xFFFF) + block;
    if (byte > 3) fail(Fault::illegal, "the scales lie outside their word");
    return values_of(format)[warp.get(words, lane) >> 8 * byte & 0xFF];
  }

  Value words, first_byte, thread;
};

struct Mma {
  void operator()(Warp& warp, Lanes lanes) const {
    if (lanes != kAllLanes) fail(Fault::illegal, "it needs all 32 threads");
    TileA tile_a;
    std::array<float, 8 * 64> tile_b;
    const Strided columns{tile_b.data(), depth, 1};
    unpack_a(warp, a, format_a, tile_a);
    unpack_b(warp, b, format_b, columns);
    if (blocks > 0) scale(warp, tile_a, columns);
    multiply_tile(warp, tile_a, columns, depth, c, d);
  }

  void scale(const Warp& warp, TileA& tile_a, Strided columns) const {
    const auto pair = static_cast<int>(warp.get(scales_a.thread, 0) % 2);
    const auto thread = static_cast<int>(warp.get(scales_b.thread, 0) % 4);
    const int span = depth / blocks;
    for (int block = 0; block < blocks; ++block) {
      for (int row = 0; row < 16; ++row) {
        const float factor = scales_a.at(warp, row % 8 * 4 + 2 * pair + row / 8, block, scale_format);
        for (int k = block * span; k < (block + 1) * span; ++k) tile_a[16 * k + row] *= factor;
      }
      for (int column = 0; column < 8; ++column) {
        const float factor = scales_b.at(warp, 4 * column + thread, block, scale_format);
        for (int k = block * span; k < (block + 1) * span; ++k) columns.data[column * depth + k] *= factor;
      }
    }
  }

  std::vector<Value> d, a, b, c;
  Format format_a, format_b;
  int depth;
  int blocks = 0;  // Of K, that have a scale each.
  Format scale_format = Format::ue8m0;
  Scales scales_a, scales_b;
};

Format take_format(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (!type.is_real()) decoder.refuse();
  return type.format;
}

}  // namespace

bool decode_mma(Decoder& decoder) {
  if (!decoder.is("mma")) return false;
  decoder.expect({"sync", "aligned", "row", "col"});
  decoder.converge();
  if (take_format(decoder) != Format::f32) decoder.refuse();
  Mma mma{.d = decoder.words(0),
          .a = decoder.words(1),
          .b = decoder.words(2),
          .c = decoder.words(3),
          .format_a = take_format(decoder),
          .format_b = take_format(decoder)};
  mma.depth = static_cast<int>(mma.b.size()) * 128 / bits_of(mma.format_b);
  decoder.expect({"f32", concat("m16n8k", mma.depth)});
  if (bits_of(mma.format_a) != bits_of(mma.format_b) || mma.a.size() != 2 * mma.b.size() || mma.b.size() > 2 ||
      mma.c.size() != 4 || mma.d.size() != 4) {
    decoder.refuse();
  }
  const std::string_view kind = decoder.take_prefixed("kind::");
  if (decoder.take("block_scale")) {
    const int named = decoder.take_one_of({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
    mma.blocks = named >= 0 ? 1 << named : (kind == "mxf4" ? 2 : 1);
    mma.scale_format = take_format(decoder);
    mma.scales_a = {decoder.word(4), decoder.word(5, 0), decoder.word(5, 1)};
    mma.scales_b = {decoder.word(6), decoder.word(7, 0), decoder.word(7, 1)};
  }
  decoder.run(mma);
  return true;
}

}  // namespace plumb::sim
