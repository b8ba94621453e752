// A 16-bit operand beside FP8 is quantised on the CPU as it is on the GPU.
#include <gtest/gtest.h>

#include <array>

#include "cpu/elements.hpp"
#include "cpu/quantize.hpp"

namespace plumb::detail::cpu {
namespace {

TEST(PlainOperand, ARowsScaleIgnoresWhatLiesPastTheLastOffset) {
  const std::array<std::uint16_t, 4> values{0x3F80, 0x43E0, 0x4000, 0x4700};  // 1, 448, 2, 32768
  const std::array<std::int32_t, 2> offsets{3, 1};                            // The second is raised to the first.
  for (const Format format : {Format::fp8_row, Format::fp8_tensor}) {
    Problem problem{
        .batch = 2,
        .m = 1,
        .n = 1,
        .k = 4,
        .a = {reinterpret_cast<std::uintptr_t>(values.data()), 0, 0, 1, DType::bf16},
        .b_scaling = {.format = format},
        .groups = {.grouping = Grouping::split_k, .data = reinterpret_cast<std::uintptr_t>(offsets.data())}};
    const auto copy = quantize_plain_operand(problem);
    EXPECT_EQ(read<float>(problem.a_scaling.address_of(0, 0, 0)), 1.0F);
    EXPECT_EQ(read<std::uint8_t>(problem.a.address_of(0, 0, 1)), 0x7E);
  }
}

}  // namespace
}  // namespace plumb::detail::cpu
