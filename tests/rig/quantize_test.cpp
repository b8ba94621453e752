#include "rig/conversion_trial.hpp"
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

class Quantize : public RigTest, public testing::WithParamInterface<Coding> {
 protected:
  static ConversionCase shape(std::int64_t rows, std::int64_t k, std::int64_t batch = 1) {
    const std::int64_t block = GetParam().format == PLUMB_NVFP4 ? 16 : (GetParam().is_block_scaled() ? 32 : 1);
    return {.coding = GetParam(), .rows = rows, .k = (k + block - 1) / block * block, .batch = batch};
  }
};

TEST_P(Quantize, EachTypeAndShape) {
  for (const plumb_dtype type : {PLUMB_BF16, PLUMB_F16, PLUMB_F32}) {
    for (const auto& [rows, k] : {std::pair{128, 256}, {1, 1}, {131, 290}, {3, 9000}}) {
      ConversionCase problem = shape(rows, k);
      problem.type = type;
      expect_same_bits(problem);
    }
  }
  expect_same_bits(shape(600, 1040));
}

TEST_P(Quantize, SpecialValues) {
  for (const plumb_dtype type : {PLUMB_BF16, PLUMB_F16, PLUMB_F32}) {
    for (const auto& [rows, k, batch] : {std::array{70, 384, 2}, {90, 100, 1}}) {
      ConversionCase problem = shape(rows, k, batch);
      problem.type = type;
      problem.special = true;
      expect_same_bits(problem);
      problem.values.order = Order::col;
      expect_same_bits(problem);
    }
  }
}

TEST_P(Quantize, AnyLayout) {
  for (const Storage& storage :
       {Storage{.order = Order::col, .align = 16}, Storage{.order = Order::col, .offset = 1, .batch_pad = 3},
        Storage{.offset = 1, .pad = 1}, Storage{.place = Place::last}, Storage{.place = Place::first},
        Storage{.step = -2, .line_sign = -1, .batch_sign = -1}}) {
    for (int part = 0; part < 4; ++part) {
      ConversionCase problem = shape(130, 150, 2);
      if (part == 0 || part == 3) problem.values = storage;
      if (part == 1 || part == 3) problem.codes = storage;
      if (part == 2 || part == 3) problem.coding.scales = storage;
      expect_same_bits(problem);
    }
  }
}

TEST_P(Quantize, EachOption) {
  const plumb_format format = GetParam().format;
  for (int variant = 0; variant < 3; ++variant) {
    ConversionCase problem = shape(70, 288, 3);
    problem.special = variant == 2;
    if (format >= PLUMB_MXFP4) problem.rounding = variant == 0 ? PLUMB_ROUND_FLOOR : PLUMB_ROUND_EVEN;
    if (format == PLUMB_NVFP4) problem.coding.globals = std::array{Globals::none, Globals::one, Globals::each}[variant];
    problem.given_global = format == PLUMB_NVFP4 && variant == 2;
    if (GetParam().has_byte_codes() && variant != 0) problem.coding.type = PLUMB_E5M2;
    if (GetParam().is_fp8() && variant != 1) problem.coding.scale_type = PLUMB_BF16;
    expect_same_bits(problem);
  }
}

TEST_P(Quantize, BehindALateWriter) {
  for (const Order order : {Order::row, Order::col}) {
    ConversionCase problem = shape(130, 256);
    problem.values.order = order;
    problem.late = true;
    expect_same_bits(problem);
  }
}

std::vector<Coding> codings() {
  std::vector<Coding> all;
  for (int format = PLUMB_FP8_TENSOR; format <= PLUMB_MXFP8; ++format) {
    all.push_back(coded(static_cast<plumb_format>(format)));
    if (!all.back().is_block_scaled()) continue;
    all.push_back(all.back());
    all.back().tiled = true;
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Format, Quantize, testing::ValuesIn(codings()),
                         [](const auto& test) { return name_of(test.param); });

using QuantizeRows = RigTest;

// A row has from 8 to 512 threads, which hold one run or four.
TEST_F(QuantizeRows, OfAlignedActivations) {
  for (const plumb_format format : {PLUMB_FP8_ROW, PLUMB_FP8_1X128}) {
    for (const auto& [rows, k] : {std::pair{37, 48}, {9, 400}, {5, 1040}, {3, 8208}, {2100, 1008}}) {
      ConversionCase problem{.coding = coded(format), .rows = rows, .k = k, .type = k < 500 ? PLUMB_F16 : PLUMB_BF16};
      problem.special = rows < 10;
      expect_same_bits(problem);
    }
  }
}

// A row fits a tile, or the tiles of a band run together, or there are too many of them for that.
TEST_F(QuantizeRows, OfAnyLength) {
  for (const auto& [order, rows, k] : {std::tuple{Order::row, 3, 16384},
                                       {Order::row, 40, 16400},
                                       {Order::row, 2, 110000},
                                       {Order::col, 264, 2100},
                                       {Order::col, 8, 28000}}) {
    expect_same_bits({.coding = coded(PLUMB_FP8_ROW),
                      .rows = rows,
                      .k = k,
                      .batch = 2,
                      .values = {.order = order, .align = 16},
                      .special = true});
  }
}

using QuantizeGroups = RigTest;

TEST_F(QuantizeGroups, BlocksRestartWithEachGroup) {
  for (const plumb_format format : {PLUMB_FP8_1X128, PLUMB_FP8_128X128}) {
    for (const Order order : {Order::row, Order::col}) {
      for (const Sizes& sizes : {Sizes{162, 0, 257, 1, 128, 0, 83}, Sizes{128, 256, 256}, Sizes{0, 0}, Sizes(200, 3)}) {
        expect_same_bits({.coding = coded(format), .rows = 131, .k = 640, .values = {order}, .k_sizes = sizes});
      }
    }
  }
}

}  // namespace
}  // namespace plumb::rig
