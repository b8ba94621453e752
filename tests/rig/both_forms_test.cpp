#include "rig/conversion_trial.hpp"
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

using BothForms = RigTest;

// The first two formats share their reads, from 16 bits.
TEST_F(BothForms, EachFormatAndType) {
  for (const plumb_format format : {PLUMB_FP8_ROW, PLUMB_FP8_1X128, PLUMB_FP8_128X128, PLUMB_FP8_TENSOR, PLUMB_NVFP4}) {
    for (const plumb_dtype type : {PLUMB_BF16, PLUMB_F16, PLUMB_F32}) {
      ConversionCase problem{.coding = coded(format), .rows = 144, .k = 272, .type = type, .special = true};
      problem.late = type == PLUMB_F16;
      expect_same_bits_in_both_forms(problem);
    }
  }
}

TEST_F(BothForms, AlignedInEitherOrder) {
  for (const plumb_format format : {PLUMB_FP8_ROW, PLUMB_FP8_1X128, PLUMB_FP8_128X128}) {
    for (const Order order : {Order::row, Order::col}) {
      for (const auto& [rows, k] : {std::pair{16, 8}, {8, 16}, {336, 200}, {200, 336}, {256, 384}}) {
        ConversionCase problem{.coding = coded(format), .rows = rows, .k = k, .special = rows > 300};
        problem.values.order = problem.coding.scales.order = order;
        expect_same_bits_in_both_forms(problem);
        expect_same_bits(problem);
      }
    }
  }
}

TEST_F(BothForms, AnyShapeAndLayout) {
  for (const plumb_format format : {PLUMB_FP8_ROW, PLUMB_FP8_1X128}) {
    for (const Storage& storage : {Storage{.order = Order::col, .align = 16}, Storage{.offset = 1, .pad = 1},
                                   Storage{.place = Place::last}, Storage{.step = -2, .line_sign = -1}}) {
      for (const auto& [rows, k] : {std::pair{131, 150}, {1, 130}, {1, 1}}) {
        ConversionCase problem{.coding = coded(format), .rows = rows, .k = k, .batch = 2};
        problem.values = problem.codes = problem.coding.scales = storage;
        expect_same_bits_in_both_forms(problem);
      }
    }
  }
}

}  // namespace
}  // namespace plumb::rig
