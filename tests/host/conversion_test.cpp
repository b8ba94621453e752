// The plans and the arithmetic of the GPU's conversions, against the CPU back end's definitions.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <vector>

#include "cpu/codes.hpp"
#include "host/targets.hpp"
#include "kernels/convert/codes.hpp"
#include "plan/conversions.hpp"

namespace plumb::detail::convert {
namespace {

TEST(ConversionTiles, CoverEachValueOfAKSplitOnceInItsGroupsBlock) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const auto k = static_cast<int>(1 + random() % 900);
    std::vector<int> offsets(random() % 7);
    for (int& offset : offsets) offset = clamp_to(static_cast<int>(random() % (k + 200)) - 100, k);
    if (trial % 2 == 0) std::ranges::sort(offsets);
    const auto groups = static_cast<int>(offsets.size());
    std::vector<int> bounds{0};
    for (const int offset : offsets) bounds.push_back(std::max(bounds.back(), offset));
    bounds.push_back(k);
    std::vector<std::int64_t> expected;
    for (int group = 0; group <= groups; ++group) {
      for (int i = 0; i < bounds[group + 1] - bounds[group]; ++i)
        expected.push_back(first_block(group, bounds[group]) + i / kFp8Block);
    }

    const Grid grid = grid_of(1, 1, k, {.count = groups}, true);
    std::vector<std::int64_t> columns;
    for (int column = 0; column < grid.tiles; ++column) {
      int owner = std::min(column, groups);
      for (int group = 0; group < groups; ++group)
        owner = std::min(owner, Grid::owner_bound(column, group, offsets[group]));
      const Region tile = grid.in_group(grid.at(column), owner, bounds[owner], bounds[owner + 1]);
      ASSERT_TRUE(tile.length == 0 || tile.k == std::ssize(columns)) << "trial " << trial;
      columns.insert(columns.end(), tile.length, column);
    }
    ASSERT_EQ(columns, expected) << "trial " << trial;
  }
}

template <int Bytes>
void check_chunk_map(bool crosswise) {
  using Map = ChunkMap<Bytes>;
  for (int line = 0; line < kTileLines; ++line) {
    std::set<int> banks;
    for (int run = 0; run < kRunsPerLine; ++run) {
      const int first = Map::first_of(line % 16, run, crosswise) ^ Map::first_of(line / 16 * 16, 0, crosswise);
      banks.insert(first / Map::kElements % 8);
      for (int i = 0; i < kRunLength; ++i) {
        const int k = run * kRunLength + i;
        const int source = crosswise ? k * kTileLines + line : line * kLineLength + k;
        ASSERT_EQ(crosswise ? first + i * kLineLength : first ^ i,
                  Map::place(source / Map::kElements, crosswise) * Map::kElements + source % Map::kElements);
      }
    }
    ASSERT_EQ(banks.size(), kRunsPerLine);
  }
}

TEST(ConversionTiles, LongRowsAreReadOnceIfTheirTilesCanRunTogether) {
  const auto transposed = [](Format format, std::int64_t k) {
    Conversion conversion{.batch = 2, .rows = 1000, .k = k};
    conversion.values = {1 << 28, 1000 * k, 1, 1000, DType::bf16};
    conversion.scaling.format = format;
    return steps_of<Quantize>(plan(conversion, kH100)).at(0).job.plan;
  };
  const QuantizePlan rows = transposed(Format::fp8_row, 7168);
  EXPECT_EQ(4 * rows.maxima, 8 * 2 * 1000);
  EXPECT_TRUE(rows.reads_once(56));
  EXPECT_FALSE(rows.reads_once(55));
  EXPECT_FALSE(transposed(Format::fp8_tensor, 7168).reads_once(132));
}

TEST(ConversionTiles, RunsAreReadWhereTheyWerePutWithoutBankConflicts) {
  for (const bool crosswise : {false, true}) {
    check_chunk_map<1>(crosswise);
    check_chunk_map<2>(crosswise);
    check_chunk_map<4>(crosswise);
  }
}

TEST(ConversionTiles, ScaleRowsFollowThe128x4Layout) {
  const Scaling scaling{.scales = {.row_stride = 1024, .type = DType::e4m3}, .format = Format::nvfp4, .tiled = true};
  for (int row = 0; row < 128; ++row) EXPECT_EQ(ScaleRows(scaling)(row), scaling.address_of(0, row, 0));
}

TEST(ConversionArithmetic, QuotientsOfEvery16BitValueAreCorrectlyRounded) {
  std::mt19937 random(2);
  std::vector<float> divisors{0x1p-149F, 0x1p-126F, 0x1p-60F, 0x1.fffffep0F, 0x1.000002p0F, 3.0F / 448, 0x1p60F};
  while (divisors.size() < 64) divisors.push_back(from_bits(1 + random() % 0x7F000000));
  while (divisors.size() < 128)
    divisors.push_back(fp8_scale(cpu::from_f16(random() % 0x7C00), DType::e4m3, DType::f32));
  for (const float divisor : divisors) {
    const float boost = Divider::boost(divisor);
    const Divider divide(divisor * boost, 1 / (divisor * boost));
    for (unsigned bits = 0; bits < 1 << 17; ++bits) {
      const float value = bits >> 16 == 0 ? cpu::from_bf16(bits) : cpu::from_f16(bits);
      const float exact = value / divisor;
      const float found = divide(value * boost);
      bool right = to_bits(found) == to_bits(exact) || std::abs(exact) > 0x1p20F;
      if (std::abs(exact) < 0x1p-20F) right = std::abs(found) < 0x1p-19F && std::signbit(found) == std::signbit(exact);
      if (!std::isfinite(value)) right = std::isnan(found);
      if (!right) FAIL() << std::hexfloat << value << " / " << divisor << " gave " << found;
    }
  }
}

TEST(ConversionArithmetic, TheScaleOfEvery16BitValueNeedsNoDivision) {
  for (unsigned bits = 0; bits < 0x8000; ++bits) {
    for (const float largest : {cpu::from_bf16(bits), cpu::from_f16(bits)}) {
      if (std::isfinite(largest) && e4m3_scale_of_half(largest) != fp8_scale(largest, DType::e4m3, DType::f32))
        FAIL() << std::hexfloat << largest;
    }
  }
}

TEST(ConversionArithmetic, EncodersAgreeWithTheCpuAroundEveryTie) {
  for (std::uint32_t high = 0; high < 1 << 16; ++high) {
    for (int nudge = -5; nudge <= 5; ++nudge) {
      const float value = from_bits((high << 16) + nudge);
      bool right = encode_fp8<DType::e4m3>(value) == cpu::encode(cpu::kE4m3, value) &&
                   encode_fp8<DType::e5m2>(value) == cpu::encode(cpu::kE5m2, value);
      if (std::abs(value) < 7) {
        const std::uint32_t size = cpu::encode(cpu::kE4m3, round_to_e2m1(value * kE2m1Unit));
        const std::uint32_t sign = cpu::encode(cpu::kE4m3, value);
        right = right && merge_e2m1(size, size, sign, sign) == cpu::encode(cpu::kE2m1, value) * 0x11U;
      }
      if (!right) FAIL() << std::hexfloat << value;
    }
  }
}

TEST(ConversionArithmetic, DecodersAgreeWithTheCpu) {
  const auto same = [](float a, float b) { return to_bits(a) == to_bits(b) || (std::isnan(a) && std::isnan(b)); };
  for (unsigned code = 0; code < 256; ++code) {
    EXPECT_PRED2(same, decode_e4m3(code), cpu::code_values(DType::e4m3)[code]);
    EXPECT_PRED2(same, decode_e5m2(code), cpu::code_values(DType::e5m2)[code]);
    EXPECT_PRED2(same, decode_e2m1(code), cpu::code_values(DType::e2m1)[code]);
    EXPECT_PRED2(same, decode_e8m0(code), cpu::code_values(DType::e8m0)[code]);
  }
}

}  // namespace
}  // namespace plumb::detail::convert
