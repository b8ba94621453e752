// The CPU back end's own properties. The rig's tests check its results.
#include <cmath>

#include "api/validate.hpp"
#include "cpu/elements.hpp"
#include "cpu/matmul.hpp"
#include "rig/trial.hpp"

namespace plumb::detail::cpu {
namespace {

TEST(Cpu, WidensEvery16BitValue) {
  for (int bits = 0; bits <= 0xFFFF; ++bits) {
    const int exponent = bits >> 10 & 31;
    const int fraction = bits & 1023;
    const double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31 && fraction != 0) {
      ASSERT_TRUE(std::isnan(from_f16(bits))) << bits;
    } else {
      ASSERT_EQ(from_f16(bits), (bits >> 15 != 0 ? -1 : 1) * (exponent == 31 ? HUGE_VAL : magnitude)) << bits;
    }
  }
}

TEST(Cpu, RoundsToNearestEvenAtEveryBoundary) {
  for (std::uint32_t high = 0; high < 1 << 20; ++high) {
    for (const std::uint32_t low : {0, 1, 0xFFF}) {
      const auto value = std::bit_cast<float>(high << 12 | low);
      if (std::isnan(value)) {
        ASSERT_TRUE(std::isnan(from_f16(to_f16(value))) && std::isnan(from_bf16(to_bf16(value))));
      } else {
        ASSERT_EQ(from_f16(to_f16(value)), rig::round_to(PLUMB_F16, value)) << value;
        ASSERT_EQ(from_bf16(to_bf16(value)), rig::round_to(PLUMB_BF16, value)) << value;
      }
    }
  }
}

TEST(Cpu, BitsDoNotDependOnTheThreadCount) {
  const rig::Trial trial({.m = 391, .n = 523, .k = 300, .input = PLUMB_F32, .values = rig::Fill::reals});
  const auto bits_with = [&](int threads) {
    trial.prepare();
    matmul(validate_call(&trial.args, nullptr, 0), threads);
    return trial.output_bits();
  };
  EXPECT_TRUE(bits_with(1) == bits_with(5));
  EXPECT_EQ(trial.faults(), "");
}

}  // namespace
}  // namespace plumb::detail::cpu
