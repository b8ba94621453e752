// Published test vectors and special values, whose codes and results are known to the bit.
#include <cmath>

#include "rig/array.hpp"
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

using Bytes = std::vector<std::uint8_t>;
using Floats = std::vector<float>;

template <typename T>
std::vector<T> padded(std::vector<T> values, std::size_t size) {
  values.resize(size);
  return values;
}

struct Outcome {
  Bytes codes, scales;
  float global;
  Floats decoded;
};

/// Quantises one row. For NVFP4, a global scale of 0 asks for it to be computed.
Outcome round_trip(plumb_format format, const Floats& row, float global = 0, int rounding = PLUMB_ROUND_CEIL,
                   plumb_dtype fp8 = PLUMB_E4M3) {
  const bool fp4 = format >= PLUMB_NVFP4;
  const std::int64_t k = std::ssize(row);
  const std::int64_t blocks = k / (format == PLUMB_NVFP4 ? 16 : (fp4 ? 32 : 128));
  const Array<float> values(row), global_scale({global});
  const Array<std::uint8_t> codes(Bytes(fp4 ? k / 2 : k, kPoisonByte)), scales(Bytes(fp4 ? blocks : 4 * blocks, 0xEE));
  Scales scaling =
      Scales::of(format, scales.matrix(format == PLUMB_NVFP4 ? PLUMB_E4M3 : (fp4 ? PLUMB_E8M0 : PLUMB_F32), 1, blocks));
  if (format == PLUMB_NVFP4) scaling = scaling.with_global(global_scale.pointer<float>());
  Quantization call(values.matrix(PLUMB_F32, 1, k), codes.matrix(fp4 ? PLUMB_E2M1 : fp8, 1, k), scaling,
                    backend::device());
  call.rounding = rounding;
  call.given_global = global != 0;
  const Window workspace(call.workspace_size());
  call.quantize(workspace.pointer(), workspace.bytes(), backend::main_stream());
  values.poison(backend::main_stream());
  call.dequantize(backend::main_stream());
  return {codes.read(), scales.read(), global_scale.read()[0], values.read()};
}

float multiply(Matmul product) {
  const Array<float> result({NAN});
  product.d = result.matrix(PLUMB_F32, 1, 1);
  const Window workspace(product.workspace_size());
  product.run(workspace.pointer(), workspace.bytes(), backend::main_stream());
  return result.read()[0];
}

const Bytes kV1Codes{0xF7, 0x56, 0x34, 0x12, 0x00, 0x22, 0x44, 0x66};
const Bytes kV2Codes{0xD7, 0x13, 0xF6, 0x81, 0x40, 0x5E, 0x2F, 0xB4};

using QuantizeVectors = RigTest;

TEST_F(QuantizeVectors, Nvfp4TiesRoundedScalesAndSmallBlocks) {
  Floats row{10.5,    -10.5,   7,      5.25,   3.5,    2.625,  1.75,   0.875,     //
             0,       0.4375,  1.3125, 2.1875, 3.0625, 4.375,  6.125,  8.75,      //
             1,       -0.5,    0.25,   0.125,  0.75,   -0.875, 0.0625, -0.03125,  //
             0,       0.375,   -0.625, 0.5,    -1,     0.1875, 0.3125, -0.25,     //
             0x3p-15, -0x1p-15};
  row.resize(64);
  row[48] = 0x1p-16;
  Floats decoded{10.5, -10.5, 7, 5.25, 3.5, 2.625, 1.75, 0.875, 0, 0, 1.75, 1.75, 3.5, 3.5, 7, 7};
  for (const double code : {6., -3., 1.5, .5, 4., -6., .5, -0., 0., 2., -4., 3., -6., 1., 2., -1.5}) {
    decoded.push_back(code * 0.171875);
  }
  decoded.insert(decoded.end(), {0x3p-15, -0x1p-15});
  Bytes codes = kV1Codes;
  codes.insert(codes.end(), kV2Codes.begin(), kV2Codes.end());
  codes.push_back(0xC7);

  for (const float global : {0.0F, 0x1p-8F}) {
    const Outcome outcome = round_trip(PLUMB_NVFP4, row, global);
    EXPECT_EQ(outcome.global, 0x1p-8F);
    EXPECT_EQ(outcome.scales, (Bytes{0x7E, 0x63, 0x02, 0x00}));
    EXPECT_EQ(outcome.codes, padded(codes, 32));
    EXPECT_EQ(outcome.decoded, padded(decoded, 64));
  }
}

TEST_F(QuantizeVectors, Mxfp4UnderEachRounding) {
  struct Row {
    float amax;
    int rounding;
    std::uint8_t scale;
    Bytes codes;
    Floats decoded;
  };
  const Bytes unit{0xD7, 0x12};
  const Floats clipped{6, -3, 1, 0.5};
  for (const Row& row :
       {Row{6, PLUMB_ROUND_CEIL, 0x7F, unit, clipped}, Row{6, PLUMB_ROUND_FLOOR, 0x7F, unit, clipped},
        Row{6, PLUMB_ROUND_EVEN, 0x7F, unit, clipped}, Row{6.5, PLUMB_ROUND_FLOOR, 0x7F, unit, clipped},
        Row{6.5, PLUMB_ROUND_EVEN, 0x7F, unit, clipped}, Row{6.5, PLUMB_ROUND_CEIL, 0x80, {0xB5, 0x01}, {6, -3, 1, 0}},
        Row{7, PLUMB_ROUND_FLOOR, 0x7F, unit, clipped}, Row{7, PLUMB_ROUND_CEIL, 0x80, {0xB6, 0x01}, {8, -3, 1, 0}},
        Row{7, PLUMB_ROUND_EVEN, 0x80, {0xB6, 0x01}, {8, -3, 1, 0}}}) {
    SCOPED_TRACE(testing::Message() << "amax " << row.amax << ", rounding " << row.rounding);
    const Outcome outcome = round_trip(PLUMB_MXFP4, padded<float>({row.amax, -3, 0.75, 0.5}, 32), 0, row.rounding);
    EXPECT_EQ(outcome.scales, Bytes{row.scale});
    EXPECT_EQ(outcome.codes, padded(row.codes, 16));
    EXPECT_EQ(outcome.decoded, padded(row.decoded, 32));
  }
}

TEST_F(QuantizeVectors, Fp8Block) {
  const Outcome outcome = round_trip(PLUMB_FP8_1X128, padded<float>({3, -1, 0.5, 0.01}, 128));
  EXPECT_EQ(outcome.scales, (Bytes{0xB7, 0x6D, 0xDB, 0x3B}));
  EXPECT_EQ(outcome.codes, padded<std::uint8_t>({0x7E, 0xF1, 0x69, 0x3C}, 128));
}

TEST_F(QuantizeVectors, Fp8SpecialValues) {
  Floats row = padded<float>({NAN, -INFINITY, 448, -0.0, 1}, 384);
  row[256] = -0x1.Cp127;
  const Outcome outcome = round_trip(PLUMB_FP8_1X128, row);
  EXPECT_EQ(outcome.scales, (Bytes{0, 0, 0x80, 0x3F, 0, 0, 0x80, 0, 0, 0, 0, 0x7B}));  // 1, 2^-126 and 2^119.
  Bytes codes = padded<std::uint8_t>({0x7F, 0x7F, 0x7E, 0x80, 0x38}, 384);
  codes[256] = 0xFE;
  EXPECT_EQ(outcome.codes, codes);
  EXPECT_TRUE(std::isnan(outcome.decoded[0]) && std::isnan(outcome.decoded[1]));
  EXPECT_TRUE(std::equal(row.begin() + 2, row.end(), outcome.decoded.begin() + 2));

  EXPECT_EQ(round_trip(PLUMB_FP8_1X128, padded<float>({INFINITY, -57344, 1}, 128), 0, 0, PLUMB_E5M2).codes,
            padded<std::uint8_t>({0x7F, 0xFB, 0x3C}, 128));
}

// Model-Optimizer 1633.
TEST_F(QuantizeVectors, Nvfp4ScalesSaturateAndZerosStayZero) {
  const Outcome saturated = round_trip(PLUMB_NVFP4, padded<float>({6000}, 32), 1);
  EXPECT_EQ(saturated.scales, (Bytes{0x7E, 0x00}));
  EXPECT_EQ(saturated.decoded, padded<float>({2688}, 32));
  const Outcome zeros = round_trip(PLUMB_NVFP4, Floats(16));
  EXPECT_EQ(zeros.global, 0x1p-100F);
  EXPECT_EQ(zeros.scales, Bytes{0});
  EXPECT_EQ(zeros.decoded, Floats(16));
}

TEST_F(QuantizeVectors, NanSpoilsItsFp4BlockAlone) {
  for (const plumb_format format : {PLUMB_NVFP4, PLUMB_MXFP4}) {
    for (const float special : {NAN, INFINITY}) {
      Floats row = padded<float>({1, special}, 64);
      row[63] = 6;
      const Outcome outcome = round_trip(format, row);
      EXPECT_EQ(outcome.scales[0], format == PLUMB_NVFP4 ? 0x7F : 0xFF);
      EXPECT_EQ(outcome.codes[0], 0);
      EXPECT_TRUE(std::isnan(outcome.decoded[0]));
      EXPECT_FLOAT_EQ(outcome.decoded[63], 6);
    }
  }
}

using Fp4Vectors = RigTest;

TEST_F(Fp4Vectors, DotProductOfTwoBlocks) {
  const Array<std::uint8_t> a(kV1Codes), b(kV2Codes), a_scale({0x7E}), b_scale({0x63});
  const Array<float> global({0x1p-8F});
  Matmul product(a.matrix(PLUMB_E2M1, 1, 16), b.matrix(PLUMB_E2M1, 1, 16).transposed(), {}, backend::device());
  product.a_scaling = Scales::of(PLUMB_NVFP4, a_scale.matrix(PLUMB_E4M3, 1, 1)).with_global(global.pointer<float>());
  product.b_scaling = Scales::of(PLUMB_NVFP4, b_scale.matrix(PLUMB_E4M3, 1, 1)).with_global(global.pointer<float>());
  EXPECT_EQ(multiply(product), 15.640625);
}

using Fp8Vectors = RigTest;

// DeepGEMM 37: without promotion to FP32, the first product hides all the others.
TEST_F(Fp8Vectors, SumsArePromotedEvery128) {
  constexpr int kDepth = 16384;
  Bytes row(kDepth, 0x38);
  std::fill_n(row.begin(), 128, 0);
  row[0] = 0x7E;
  const Array<std::uint8_t> codes(row);
  const Array<float> ones(Floats(kDepth / 128, 1));
  for (const plumb_format format : {PLUMB_FP8_TENSOR, PLUMB_FP8_ROW, PLUMB_FP8_1X128}) {
    for (const int batch_invariant : {0, 1}) {
      const MatrixRef matrix = codes.matrix(PLUMB_E4M3, 1, kDepth);
      Matmul product(matrix, matrix.transposed(), {}, backend::device());
      product.a_scaling = product.b_scaling =
          Scales::of(format, ones.matrix(PLUMB_F32, 1, format == PLUMB_FP8_1X128 ? kDepth / 128 : 1));
      product.batch_invariant = batch_invariant;
      EXPECT_EQ(multiply(product), 216960) << "format " << format << ", batch_invariant " << batch_invariant;
    }
  }
}

// 17 lies between the codes for 16 and 18.
TEST_F(Fp8Vectors, APlainOperandIsRoundedToE4m3) {
  const Array<std::uint16_t> plain({0x43E0, 0x4188});
  const Array<std::uint8_t> codes({0x00, 0x38});
  const Array<float> one({1});
  Matmul product(plain.matrix(PLUMB_BF16, 1, 2), codes.matrix(PLUMB_E4M3, 1, 2).transposed(), {}, backend::device());
  product.b_scaling = Scales::of(PLUMB_FP8_128X128, one.matrix(PLUMB_F32, 1, 1));
  EXPECT_EQ(multiply(product), 16);
}

}  // namespace
}  // namespace plumb::rig
