#include "cpu/codes.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace plumb::detail::cpu {
namespace {

TEST(QuantizeCodes, KnownValues) {
  for (int code = 0; const float value : {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F}) {
    EXPECT_EQ(decode(kE2m1, code), value);
    EXPECT_EQ(decode(kE2m1, 8 + code++), -value);
  }
  for (const auto& [value, code] : {std::pair{1.0F, 0x38}, {448, 0x7E}, {16, 0x58}, {0x1p-6, 0x08}, {0x1p-9, 0x01}}) {
    EXPECT_EQ(decode(kE4m3, code), value);
  }
  EXPECT_TRUE(std::isnan(decode(kE4m3, 0x7F)) && std::isnan(decode(kE4m3, 0xFF)) && std::isnan(from_e8m0(0xFF)));
  for (int code = 0; code < 255; ++code) {
    EXPECT_EQ(from_e8m0(code), std::ldexp(1.0, code - 127));
    const float half = from_f16(code << 8);  // E5M2 is the upper byte of FP16.
    EXPECT_TRUE(std::isnan(half) ? std::isnan(decode(kE5m2, code)) : decode(kE5m2, code) == half) << code;
  }
}

TEST(QuantizeCodes, EveryBoundaryRoundsToNearestEvenAndTheTopSaturates) {
  for (const CodeType& type : {kE4m3, kE5m2, kE2m1}) {
    const int sign = 1 << type.sign_bit();
    int code = 0;
    for (; decode(type, code) < type.largest; ++code) {
      const float tie = (decode(type, code) + decode(type, code + 1)) / 2;
      EXPECT_EQ(encode(type, decode(type, code)), code);
      EXPECT_EQ(encode(type, std::nextafter(tie, 0.0F)), code);
      EXPECT_EQ(encode(type, tie), code + code % 2);
      EXPECT_EQ(encode(type, -std::nextafter(tie, INFINITY)), sign + code + 1);
    }
    EXPECT_EQ(encode(type, 1e30), code);
    EXPECT_EQ(encode(type, -INFINITY), sign + code);
    EXPECT_EQ(encode(type, -NAN), type.nan_code);
  }
}

}  // namespace
}  // namespace plumb::detail::cpu
