// The refusals of quantised operands.
#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "plumb/plumb.hpp"

namespace plumb {
namespace {

/// Valid calls, with M = 2, N = 130 and K = 256, whose operands lie in numbered slots of one array.
class QuantizedValidate : public testing::Test {
 protected:
  static constexpr int kSlotBytes = 1 << 17;

  char* slot(int index) { return &memory[std::size_t{kSlotBytes} * index]; }
  MatrixRef matrix(int index, plumb_dtype dtype, int rows, int cols) {
    return MatrixRef::strided(slot(index), dtype, rows, cols, dtype == PLUMB_E2M1 ? cols / 2 : cols, 1);
  }
  Scales scales(plumb_format format, plumb_dtype dtype, int rows, int cols) {
    return Scales::of(format, matrix(4, dtype, rows, cols));
  }

  void use_fp4() {
    valid.a = matrix(0, PLUMB_BF16, 2, 256);
    valid.a_scaling = {};
    valid.b = matrix(1, PLUMB_E2M1, 130, 256).transposed();
    valid.b_scaling = scales(PLUMB_NVFP4, PLUMB_E4M3, 130, 16).with_global(reinterpret_cast<float*>(slot(5)));
    args = valid;
  }

  /// Also checks that nothing is written, and makes the calls valid again.
  template <typename Call>
  void expect_refused_by(const Call& call, const std::string& message) {
    const std::vector<char> before = memory;
    EXPECT_EQ(call(), PLUMB_INVALID_ARGUMENT) << message;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, plumb_last_error());
    EXPECT_TRUE(memory == before);
    args = valid;
    conversion = valid_conversion;
  }
  void expect_refused(const std::string& message, void* workspace = nullptr) {
    expect_refused_by([&] { return plumb_matmul(&args, workspace, workspace != nullptr ? 1 : 0, nullptr); }, message);
  }
  void expect_refused(const plumb_groups& groups, const std::string& message) {
    expect_refused_by([&] { return plumb_grouped_mm(&args, &groups, nullptr, 0, nullptr); }, message);
  }
  void expect_no_quantizing(const std::string& message) {
    expect_refused_by([&] { return plumb_quantize(&conversion, nullptr, 0, nullptr); }, message);
  }

  Matmul fp8_product() {
    Matmul product(matrix(0, PLUMB_E4M3, 2, 256), matrix(1, PLUMB_E4M3, 130, 256).transposed(),
                   matrix(2, PLUMB_BF16, 2, 130), PLUMB_HOST);
    product.a_scaling = Scales::of(PLUMB_FP8_1X128, matrix(3, PLUMB_F32, 2, 2));
    product.b_scaling = scales(PLUMB_FP8_128X128, PLUMB_BF16, 2, 2);
    return product;
  }

  std::vector<char> memory = std::vector<char>(std::size_t{6} * kSlotBytes, 1);
  Matmul valid = fp8_product(), args = valid;
  const Quantization valid_conversion{matrix(0, PLUMB_BF16, 130, 256), matrix(1, PLUMB_E4M3, 130, 256),
                                      scales(PLUMB_FP8_1X128, PLUMB_F32, 130, 2), PLUMB_HOST};
  Quantization conversion = valid_conversion;
  const std::array<std::int32_t, 1> ends{2};
};

TEST_F(QuantizedValidate, ScalesOfTheWrongShapeOrTypeNameTheFormatThatFits) {
  args.b_scaling.format = PLUMB_FP8_1X128;
  expect_refused(
      "b_scaling.scales has type BF16 and shape [1, 2, 2]; fp8_1x128 with 130 rows and K = 256 needs BF16 or FP32 "
      "scales of shape [1, 130, 2]; they would fit fp8_128x128");
  args.b_scaling = scales(PLUMB_FP8_1X128, PLUMB_F32, 2, 130);
  expect_refused("their shape would fit if it were transposed");
  args.b_scaling.scales.dtype = PLUMB_F16;
  expect_refused("has type FP16 and shape [1, 2, 2]; fp8_128x128 with 130 rows and K = 256 needs BF16 or FP32");
  args.b_scaling.scales.batch = 2;
  expect_refused("shape [2, 2, 2]");
  use_fp4();
  args.b_scaling = scales(PLUMB_NVFP4, PLUMB_E8M0, 130, 8);
  expect_refused("needs E4M3 scales of shape [1, 130, 16]; they would fit mxfp4");
  args.b_scaling = scales(PLUMB_NVFP4, PLUMB_E4M3, 130, 8);
  expect_refused("their shape would fit mxfp4");
}

TEST_F(QuantizedValidate, FormatsAndTypes) {
  args.a_scaling.format = 99;
  expect_refused("a_scaling.format is 99; it must be a plumb_format");
  args.a_scaling = args.b_scaling = {};
  expect_refused("a has type E4M3 but a_scaling.format is PLUMB_UNQUANTIZED");
  args.a.dtype = PLUMB_BF16;
  expect_refused("a has type BF16; the codes of fp8_1x128 must be E4M3 or E5M2");
  args.a.dtype = PLUMB_BF16;
  args.a_scaling.format = PLUMB_UNQUANTIZED;
  expect_refused("a_scaling has scales but its format is PLUMB_UNQUANTIZED");
  args.a.dtype = args.b.dtype = PLUMB_E5M2;
  expect_refused("one of them must be E4M3");
  args.d.dtype = PLUMB_E4M3;
  expect_refused("d has type E4M3; it must be BF16, FP16 or FP32");
  args.a_scaling.layout = PLUMB_SCALES_128X4;
  expect_refused("for fp8_1x128 it must be PLUMB_SCALES_STRIDED");
  args.a_scaling.global_scale = matrix(5, PLUMB_F32, 1, 1);
  expect_refused("fp8_1x128 has no global scale");

  use_fp4();
  args.a = fp8_product().a;
  args.a_scaling = fp8_product().a_scaling;
  expect_refused("a is fp8_1x128 and b is nvfp4, which cannot be multiplied; fp8_1x128 takes BF16, FP16, fp8_tensor, ");
  args.a.dtype = PLUMB_F32;
  expect_refused("a has type FP32; beside a quantised operand it must be BF16 or FP16");
  args.a.cols = args.b.rows = 250;
  expect_refused("b has K = 250; for nvfp4 it must be a multiple of 16");
  args.a.cols = args.b.rows = (1 << 30) + 16;
  expect_refused("a quantised operand may have at most 2^40 rows and K = 2^30");
  args.b_scaling.global_scale.dtype = PLUMB_BF16;
  expect_refused("b_scaling.global_scale has type BF16; it must be FP32");
  args.b_scaling.global_scale.batch = 2;
  expect_refused("b_scaling.global_scale has shape [2, 1, 1]");
}

TEST_F(QuantizedValidate, AddressesOfScales) {
  args.a_scaling.scales.data = nullptr;
  expect_refused("a_scaling.scales is null");
  args.a_scaling.scales.data = slot(3) + 2;
  expect_refused("the address of FP32 elements must be a multiple of 4");
  args.d.data = slot(4) + 6;
  expect_refused("overlaps b_scaling.scales");
  expect_refused("overlaps a_scaling.scales", slot(3) + 15);

  use_fp4();
  expect_refused("overlaps b_scaling.global_scale", slot(5) + 3);
  expect_refused("overlaps b at", slot(1) + 130 * 128 - 1);
  args.run(slot(1) + 130 * 128, 1);
  args.b_scaling.layout = PLUMB_SCALES_128X4;  // Its padding counts.
  args.run(slot(4) + 256 * 16, 1);
  expect_refused("overlaps b_scaling.scales", slot(4) + 256 * 16 - 1);
}

TEST_F(QuantizedValidate, RowsOfFp8ScalesSpanLessThan2To31Elements) {
  constexpr std::int64_t kSpan = std::int64_t{1} << 31;
  for (const std::int64_t stride : {kSpan, -kSpan}) {
    const std::string rule = " has 2 rows with stride " + std::to_string(stride) + "; the first and last row of FP8";
    args.a_scaling.scales.row_stride = stride;
    expect_refused("a_scaling.scales" + rule);
    args.b_scaling.scales.row_stride = stride;
    expect_refused(Groups::offsets(PLUMB_SPLIT_M, ends.data(), 1), "b_scaling.scales" + rule);

    const plumb_group entry{.m = 2, .n = 1, .k = 1, .a = slot(0), .b = slot(1), .d = slot(2), .d_row_stride = 1};
    const plumb_group_scales own{.a = slot(3), .b = slot(4), .a_row_stride = stride};
    expect_refused(Groups::host_list(&entry, 1, &own), "group 0: a_scaling.scales" + rule);
    std::int32_t status = 0;
    plumb_groups unchecked = Groups::list(&entry, 1, &own);
    unchecked.status = &status;
    EXPECT_EQ(plumb_grouped_mm(&args, &unchecked, nullptr, 0, nullptr), PLUMB_OK);
    EXPECT_EQ(status, PLUMB_GROUP_SKIPPED);
    EXPECT_EQ(*slot(2), 1);
  }
  args.a_scaling.scales.row_stride = kSpan - 1;
  std::size_t bytes = 0;
  EXPECT_EQ(plumb_matmul_workspace_size(&args, &bytes), PLUMB_OK) << plumb_last_error();
}

// With strides of 0, the size of an operand's copy could pass 64 bits.
TEST_F(QuantizedValidate, AnOperandHasAtMost2To50Values) {
  const auto repeated = [&](int index, plumb_dtype dtype, std::int64_t rows, std::int64_t cols) {
    return MatrixRef::strided(slot(index), dtype, rows, cols, 0, 0);
  };
  const auto plain_by_fp8 = [&](std::int64_t m, std::int64_t k) {
    args = Matmul(repeated(0, PLUMB_BF16, m, k), repeated(1, PLUMB_E4M3, k, 1),
                  MatrixRef::row_major(slot(5), PLUMB_BF16, m, 1), PLUMB_HOST);
    args.b_scaling = scales(PLUMB_FP8_TENSOR, PLUMB_F32, 1, 1);
  };
  plain_by_fp8(1 << 20, 1 << 30);
  EXPECT_NO_THROW(static_cast<void>(args.workspace_size()));
  plain_by_fp8(std::int64_t{1} << 34, 1 << 30);
  expect_refused("a has shape [1, 17179869184, 1073741824]; an operand of a quantised product may have at most 2^50");

  plain_by_fp8(1, 1 << 30);
  args.b.batch = args.d.batch = (1 << 20) + 1;
  args.d.batch_stride = 1;
  expect_refused("b has shape [1048577, 1073741824, 1]; an operand");

  plain_by_fp8(1 << 20, 1);
  args.d.batch = 1 << 30;
  args.d.batch_stride = 1 << 20;
  expect_refused(Groups::offsets(PLUMB_SPLIT_K, ends.data(), 1 << 30), "counting 128 more of K for each group");
}

TEST_F(QuantizedValidate, Groupings) {
  expect_refused(Groups::offsets(PLUMB_SPLIT_K, ends.data(), 1),
                 "of shape [1, 2, 3]; their shape would fit if K were not split");
  const plumb_group entry{1, 1, 1, slot(0), slot(1), nullptr, nullptr, slot(2)};
  expect_refused(Groups::host_list(&entry, 1), "groups.scales is null");
  plumb_group_scales own{slot(3), nullptr};
  expect_refused(Groups::host_list(&entry, 1, &own), "group 0: b_scaling.scales is null");
  own.b = slot(2);
  expect_refused(Groups::host_list(&entry, 1, &own), "overlaps b_scaling.scales");
  args.a.dtype = PLUMB_BF16;
  args.a_scaling = {};
  expect_refused(Groups::list(&entry, 1, &own), "cannot be multiplied with PLUMB_LIST");

  use_fp4();
  expect_refused(Groups::offsets(PLUMB_SPLIT_K, ends.data(), 1),
                 "nvfp4; these cannot be multiplied with PLUMB_SPLIT_K");
  expect_refused(Groups::list(&entry, 1), "b is nvfp4; these cannot be multiplied with PLUMB_LIST");
}

TEST_F(QuantizedValidate, AListSkipsAGroupWithoutScales) {
  const plumb_group entry{1, 1, 1, slot(0), slot(1), nullptr, nullptr, slot(2)};
  const plumb_group_scales own{slot(3), nullptr};
  std::int32_t status = 0;
  Groups groups = Groups::list(&entry, 1, &own);
  groups.status = &status;
  EXPECT_EQ(plumb_grouped_mm(&args, &groups, nullptr, 0, nullptr), PLUMB_OK) << plumb_last_error();
  EXPECT_EQ(status, PLUMB_GROUP_SKIPPED);
}

TEST_F(QuantizedValidate, BothForms) {
  const Quantization valid_turned{matrix(0, PLUMB_BF16, 130, 256).transposed(), matrix(2, PLUMB_E4M3, 256, 130),
                                  Scales::of(PLUMB_FP8_1X128, matrix(3, PLUMB_F32, 256, 2)), PLUMB_HOST};
  Quantization turned = valid_turned;
  const auto call = [&] { return plumb_quantize_both(&conversion, &turned, nullptr, 0, nullptr); };
  const auto expect_no_forms = [&](const std::string& message) {
    expect_refused_by(call, message);
    turned = valid_turned;
  };
  expect_refused_by([&] { return plumb_quantize_both(&conversion, nullptr, nullptr, 0, nullptr); },
                    "transposed is null");
  turned.values = matrix(0, PLUMB_BF16, 256, 130);
  expect_no_forms("they must be one matrix, with rows and columns swapped");
  turned.values.data = slot(5);
  expect_no_forms("they must be one matrix");
  turned.device = 0;
  expect_no_forms("transposed.device is 0");
  turned.codes.data = slot(1);
  expect_no_forms("overlaps transposed.codes");
  turned.scaling.scales.data = slot(0);
  expect_no_forms("overlaps values");
  EXPECT_EQ(call(), PLUMB_OK) << plumb_last_error();
}

TEST_F(QuantizedValidate, Conversions) {
  conversion.size = 8;
  expect_no_quantizing("args.size is 8; it must be sizeof(plumb_quantize_args)");
  conversion.device = -2;
  expect_no_quantizing("device is -2");
  conversion.values.dtype = PLUMB_F64;
  expect_no_quantizing("values has type FP64");
  conversion.scaling = {};
  expect_no_quantizing("it must name a format");
  conversion.codes.rows = 129;
  expect_no_quantizing("codes has shape [1, 129, 256]; it must have the values' shape, [1, 130, 256]");
  conversion.values.batch = conversion.codes.batch = 2;
  expect_no_quantizing("to be written it must have the codes' batch, 2");
  conversion.rounding = PLUMB_ROUND_FLOOR;
  expect_no_quantizing("only mxfp4 and mxfp8 have a choice of rounding");
  conversion.given_global = 1;
  expect_no_quantizing("given_global is set, but there is no scaling.global_scale");
  conversion.scaling.scales.col_stride = 0;
  expect_no_quantizing("scaling.scales with shape [1, 130, 2] and strides [0, 2, 0] overlaps itself");
  conversion.codes.data = slot(0) + 512;
  expect_no_quantizing("overlaps values");
  conversion.values.data = slot(4);
  expect_refused_by([&] { return plumb_dequantize(&conversion, nullptr); }, "overlaps scaling.scales");

  Groups groups = Groups::offsets(PLUMB_SPLIT_M, ends.data(), 1);
  conversion.groups = &groups;
  expect_no_quantizing("only PLUMB_SPLIT_K changes how an operand is quantised");
  groups.grouping = PLUMB_SPLIT_K;
  conversion.groups = &groups;
  conversion.scaling = scales(PLUMB_FP8_ROW, PLUMB_F32, 130, 1);
  expect_no_quantizing("offsets are given with fp8_row");
}

}  // namespace
}  // namespace plumb
