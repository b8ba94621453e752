// INT4 through the C interface.
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "plumb/plumb.hpp"

namespace plumb {
namespace {

/// A row of ones by one row of weights, whose codes are 1 and 2 in turn, and whose scales are 1 and 2.
class Int4Call : public testing::Test {
 protected:
  Int4Call() {
    ones_.fill(0x3F80);
    codes_.fill(0x21);
    args_.b_scaling = Scales::of(PLUMB_INT4, MatrixRef::row_major(scales_.data(), PLUMB_BF16, 1, 2));
    args_.b_zero_points = MatrixRef::row_major(zero_points_.data(), PLUMB_U8, 1, 2);
  }

  void expect_refused(const std::string& words) {
    EXPECT_EQ(plumb_matmul(&args_, nullptr, 0, nullptr), PLUMB_INVALID_ARGUMENT);
    EXPECT_NE(std::string(plumb_last_error()).find(words), std::string::npos) << plumb_last_error();
  }

  std::array<std::uint16_t, 128> ones_{};
  std::array<std::uint8_t, 64> codes_{};
  std::array<std::uint16_t, 4> scales_{0x3F80, 0x4000};
  std::array<std::uint8_t, 4> zero_points_{1, 200};
  float result_ = 0;
  Matmul args_{MatrixRef::row_major(ones_.data(), PLUMB_BF16, 1, 128),
               MatrixRef::strided(codes_.data(), PLUMB_U4, 128, 1, 1, 64),
               MatrixRef::row_major(&result_, PLUMB_F32, 1, 1), PLUMB_HOST};
};

TEST_F(Int4Call, ZeroPointsAreEightForACallerWhoseStructEndsBeforeThem) {
  args_.run();
  EXPECT_EQ(result_, 64 * (1.5 - 1) + 2 * 64 * (1.5 - 200));
  args_.size = offsetof(plumb_matmul_args, a_zero_points);
  args_.run();
  EXPECT_EQ(result_, 3 * 64 * (1.5 - 8));
}

TEST_F(Int4Call, WrongScalesAreToldEachShapeThatWouldDo) {
  args_.b_scaling.scales.cols = 3;
  expect_refused("[1, 1, G], where G is 4 for groups of 32, 2 for groups of 64, or 1 for whole rows");
}

TEST_F(Int4Call, ZeroPointsNeedTheScalesShapeAndInt4) {
  args_.a_zero_points = args_.b_zero_points;
  expect_refused("a_zero_points is given, but a is unquantised");
  args_.a_zero_points = {};
  args_.b_zero_points.cols = 1;
  expect_refused("must be U8 of the scales' shape, [1, 1, 2]");
}

TEST_F(Int4Call, ZeroPointsAreAnInputLikeAnyOther) {
  args_.b_zero_points.data = nullptr;
  expect_refused("b_zero_points is null");
  args_.b_zero_points.data = &result_;
  expect_refused("overlaps b_zero_points");
}

TEST_F(Int4Call, ItIsToldWhatItCanMultiply) {
  args_.a.dtype = PLUMB_U4;
  args_.a_scaling = args_.b_scaling;
  expect_refused("int4 takes BF16, FP16, fp8_tensor or fp8_row");
}

}  // namespace
}  // namespace plumb
