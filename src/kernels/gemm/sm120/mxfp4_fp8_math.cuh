// MXFP4 weights by FP8 rows on the SM120 kernel. A lane looks its codes up as E4M3, which holds them exactly, and the
// MXFP8 instruction applies their scales.
#pragma once

#include "kernels/gemm/sm120/math.cuh"
#include "plumb/ptx/permute.cuh"

namespace plumb::detail::sm120 {

/// The scales of the FP8 rows, which are a tile's columns. The instruction applies their exponents, so that no sum
/// leaves FP32's range unless its result does.
template <KernelRow Row>
class ColumnScales {
  using Tile = WarpTile<Row>;

 public:
  std::uint32_t exponents[Tile::kAtoms];

  PLUMB_DEVICE ColumnScales(const Scaling& scaling, const OutputTile& tile) : scaling_(scaling), tile_(tile) {
#pragma unroll
    for (int atom = 0; atom < Tile::kAtoms; ++atom)
      exponents[atom] = exponent_of(read(8 * atom + scale_row_of_b(ptx::lane_index())));
  }

  PLUMB_DEVICE void apply_mantissas(typename Tile::Sums& sums) const {
#pragma unroll
    for (int i = 0; i < 2 * Tile::kAtoms; ++i) {
      const float scale = read(i / 2 * 8 + epilogue_lane() % 4 * 2 + i % 2);
      const float mantissa = scale * __uint_as_float((254 - exponent_of(scale)) << 23);
#pragma unroll
      for (int j = 0; j < 2 * Tile::kBands; ++j) sums[j / 2][i / 2][j % 2 * 2 + i % 2] *= mantissa;
    }
  }

 private:
  /// As an E8M0 whose reciprocal is a normal number too.
  PLUMB_DEVICE static std::uint32_t exponent_of(float scale) {
    return min(max(__float_as_uint(scale) >> 23 & 0xFF, 1U), 253U);
  }

  [[nodiscard]] PLUMB_DEVICE float read(int col) const {
    const int own = tile_.col + min(col, tile_.cols - 1);
    return load_float(element_of(scaling_.scales, tile_.batch, scaling_.first_row + own, 0));
  }

  const Scaling& scaling_;
  const OutputTile& tile_;
};

/// Four codes. The table makes every value negative, and a second look-up takes the sign off those whose code has none.
PLUMB_DEVICE std::uint32_t as_e4m3(std::uint32_t codes) {
  return ptx::permute(0xBCB8B080, 0xCCC8C4C0, codes & 0x7777) - 2 * ptx::permute(0x40404040, 0x40404040, codes);
}

/// A warp has all the tile's columns, so no weight is decoded twice.
template <KernelRow Row>
PLUMB_DEVICE void multiply_decoding(typename WarpTile<Row>::Sums& sums, Stages<Row> stages, ScaleReader scales,
                                    const ColumnScales<Row>& columns, const WorkItem& work, Ring<Row.stages>& ring) {
  using Tile = WarpTile<Row>;
  const int lane = ptx::lane_index();
  const unsigned lane_b = lane_byte<Byte>(Side::b, Major::k, true, 0);
#pragma unroll 1
  for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
    const int stage = ring.wait();
    const StageReader<Byte, Side::b, Major::k> b(stages.b[stage].data(), lane_b);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      std::uint32_t a[Tile::kBands][4], scales_a[Tile::kBands];
      const auto codes = stages.a[stage].at(Tile::first_row() + lane / 4, (8 * quarter + lane % 4) * Constant<2>{});
#pragma unroll
      for (int band = 0; band < Tile::kBands; ++band) {
        scales_a[band] = scales.read<1>(stages.scales[2 * stage], 16 * band, step, quarter);
#pragma unroll
        for (int word = 0; word < 4; ++word) {
          // The swizzle repeats every eight rows, and keeps a chunk whole.
          const int rows = 16 * band + 8 * row_half(Side::a, word);
          const auto bytes = rows * Constant<Stages<Row>::A::kCols>{} + k_half(Side::a, word) * Constant<8>{};
          a[band][word] = as_e4m3(load<2>(codes + bytes).word(0));
        }
      }
#pragma unroll
      for (int pair = 0; pair < Tile::kAtoms / 2; ++pair) {
        const auto cols = b.block(pair, quarter);
#pragma unroll
        for (int i = 0; i < 2 * Tile::kBands; ++i) {
          const int band = i / 2, atom = 2 * pair + i % 2;
          mxfp8_mma<ptx::MmaInput::e4m3, ptx::MmaInput::e4m3>(sums[band][atom], a[band],
                                                              {cols.words[i % 2 * 2], cols.words[i % 2 * 2 + 1]},
                                                              scales_a[band], columns.exponents[atom]);
        }
      }
    }
    ring.release(stage);
  }
}

}  // namespace plumb::detail::sm120
