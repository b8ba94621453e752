// The index maps and the decoding of the portable FP8 kernel and the SM120 kernel.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "kernels/gemm/sm80/fp8_widening.hpp"
#include "plumb/tile/shared_tile.hpp"
#include "steps/portable_stage.hpp"
#include "v8.hpp"

namespace plumb::detail::sm120 {
namespace {

// The PTX manual's "Matrix Fragments for mma.m16n8k64", in its own terms: element i of a lane, not words and nibbles.
TEST(Sm120Fragments, AreThoseOfTheManual) {
  for (int lane = 0; lane < 32; ++lane) {
    const int group = lane >> 2;
    const int in_group = lane % 4;
    for (int i = 0; i < 32; ++i) {
      const auto run = run_of_a(lane, i / 8);
      EXPECT_EQ(run.row, i < 8 || (i >= 16 && i < 24) ? group : group + 8);
      EXPECT_EQ(run.k + i % 8, in_group * 8 + (i & 7) + (i < 16 ? 0 : 32));
    }
    for (int i = 0; i < 16; ++i) {
      const auto run = run_of_b(lane, i / 8);
      EXPECT_EQ(run.row, group);
      EXPECT_EQ(run.k + i % 8, in_group * 8 + (i & 7) + (i < 8 ? 0 : 32));
    }
  }
}

TEST(Sm120Fragments, ScalesAreInTheLanesThatSelectorZeroReads) {
  constexpr int kLaneOfRow[] = {0, 4, 8, 12, 16, 20, 24, 28, 1, 5, 9, 13, 17, 21, 25, 29};
  for (int row = 0; row < 16; ++row) {
    EXPECT_EQ(scale_lane(row), kLaneOfRow[row]);
    EXPECT_EQ(scale_row_of_a(kLaneOfRow[row]), row);
  }
  for (int column = 0; column < 8; ++column) EXPECT_EQ(scale_row_of_b(kLaneOfRow[column]), column);
}

/// The instruction, from a warp's registers by way of the emulator's maps and decoding.
float modelled_sum(int block, int m, int n) {
  const std::uint32_t scales_a = v8::registers_of(block, scale_lane(m)).scales_a;
  const std::uint32_t scales_b = v8::registers_of(block, scale_lane(n)).scales_b;
  float sum = 0;
  for (int part = 0; part < 8; ++part) {
    const int half = part / 4;
    const int lane_a = m % 8 * 4 + part % 4;
    const int lane_b = n * 4 + part % 4;
    const int word_a = 2 * half + m / 8;
    const std::uint32_t a = v8::registers_of(block, lane_a).a[word_a];
    const std::uint32_t b = v8::registers_of(block, lane_b).b[half];
    for (int shift = 0; shift < 32; shift += 4) {
      sum += e2m1_value(a >> shift) * scale_value(block, scales_a, run_of_a(lane_a, word_a).k) *
             e2m1_value(b >> shift) * scale_value(block, scales_b, run_of_b(lane_b, half).k);
    }
  }
  return sum;
}

TEST(Sm120Fragments, GiveTheKnownRegistersAndSums) {
  struct Known {
    int lane;
    v8::Registers registers;
    double sums[4];
  };
  constexpr Known kKnown[] = {
      {0,
       {{0x0EDE05C4, 0x082FDDF2, 0xDE05C4FB, 0x2FDDF280}, {0xFB99BF2A, 0x2A1D8545}, 0x3C383430, 0x2F323538},
       {61.12890625, 8.953125, 52.4453125, 131.421875}},
      {5,
       {{0x192EBABE, 0x69E4D731, 0x2EBABE29, 0xE4D73113}, {0x93200239, 0x39181FCB}, 0x45413D39, 0x30333639},
       {-40.763671875, 2.96875, 70.037109375, -104.9375}},
      {31,
       {{0x9BF4C50E, 0x96569E4D, 0xF4C50EDE, 0x569E4D73}, {0x7F62DA9A, 0x9AD26F71}, 0x4B47433F, 0x36393C3F},
       {-181.55078125, -145.896484375, 292.390625, 93.6484375}}};
  for (const auto& [lane, known, sums] : kKnown) {
    const v8::Registers mine = v8::registers_of(16, lane);
    EXPECT_TRUE(std::ranges::equal(mine.a, known.a)) << lane;
    EXPECT_TRUE(std::ranges::equal(mine.b, known.b)) << lane;
    EXPECT_EQ(mine.scales_a, known.scales_a);
    EXPECT_EQ(mine.scales_b, known.scales_b);
    for (int i = 0; i < 4; ++i) EXPECT_EQ(v8::sum_of(16, lane, i), sums[i]);
  }
  double total = 0;
  for (int i = 0; i < 128; ++i) {
    total += modelled_sum(16, i / 8, i % 8);
    for (const int block : {16, 32}) EXPECT_EQ(modelled_sum(block, i / 8, i % 8), v8::product(block, i / 8, i % 8));
  }
  EXPECT_EQ(total, -172.8564453125);
}

TEST(Sm120Fragments, AStageIsReadWhereTmaWritesIt) {
  const SharedTile<std::uint8_t, 128, 128> tile(unsafe_assume<std::uint8_t, Space::shared, 1024>(0));
  for (int i = 0; i < 128 * 128; ++i)
    ASSERT_EQ(tile.at(i / 128, i % 128).address(), stage_byte<std::uint8_t>(Major::k, i / 128, i % 128));
  for (const int scales : {1, 2, 4}) {
    for (int mma = 0; mma < 40; ++mma)
      EXPECT_EQ(scale_chunk(scales, mma / 4) * kScaleBytes / 4 + scale_word(scales, mma / 4, mma % 4),
                mma * scales / 4);
  }
}

/// A sign, and an exponent and a fraction of these widths. The largest exponent is an ordinary one.
double finite_value(unsigned bits, int exponent_bits, int fraction_bits) {
  const int exponent = static_cast<int>(bits >> fraction_bits) % (1 << exponent_bits);
  const double magnitude = std::ldexp(bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0),
                                      std::max(exponent, 1) + 1 - (1 << (exponent_bits - 1)) - fraction_bits);
  return (bits >> (exponent_bits + fraction_bits) & 1) != 0 ? -magnitude : magnitude;
}

TEST(Sm120Fragments, EveryScaleIsDecoded) {
  for (unsigned code = 0; code < 0x7F; ++code) EXPECT_EQ(scale_value(16, code << 24, 48), finite_value(code, 4, 3));
  for (int code = 0; code < 0xFF; ++code) EXPECT_EQ(scale_value(32, code << 8, 32), std::ldexp(1, code - 127));
  EXPECT_TRUE(std::isnan(scale_value(16, 0x7F, 0)));
  EXPECT_TRUE(std::isnan(scale_value(32, 0xFF, 0)));
}

TEST(Fp8Widening, IsExactForEveryCodeInEveryByte) {
  for (unsigned i = 0; i < 4 * 256; ++i) {
    const unsigned code = i / 4;
    const unsigned byte = i % 4;
    // The neighbours are NaN, whose bits are the likeliest to leak.
    const auto widened = [&](DType type) {
      const WidenedCodes pairs = widen_codes(type, ~((code ^ 0xFF) << 8 * byte));
      return (byte % 2 == 0 ? pairs.even : pairs.odd) >> byte / 2 * 16 & 0xFFFF;
    };
    EXPECT_EQ(widened(DType::e5m2), code << 8);
    if (code % 128 == 0x7F) {
      EXPECT_GT(widened(DType::e4m3) & 0x7FFF, 0x7C00U);
    } else {
      EXPECT_EQ(finite_value(widened(DType::e4m3), 5, 10) * widened_factor(DType::e4m3), finite_value(code, 4, 3));
    }
  }
}

}  // namespace
}  // namespace plumb::detail::sm120
