// Tests that run alike on the simulator and on a GPU. same-bits.sh compares what the two leave in the file PLUMB_BITS.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <fstream>

#include "sim/instruction.hpp"
#include "sim/products.hpp"

namespace plumb::rig {
namespace {

class Bits : public RigTest {
 protected:
  void SetUp() override {
    RigTest::SetUp();
    if (IsSkipped()) return;
    ASSERT_EQ(cudaGetDeviceProperties(&gpu_, backend::device()), cudaSuccess);
    if (gpu_.major < 9) GTEST_SKIP() << "it needs sm_90 or later";
    if (const char* path = std::getenv("PLUMB_BITS")) file_.open(path, std::ios::app);
    file_ << "sm_" << gpu_.major << gpu_.minor << ' ' << gpu_.multiProcessorCount << std::hex << '\n';
  }

  cudaDeviceProp gpu_{};
  std::ofstream file_;
};

/// Bits that are numbers of middling size in every floating-point type, with special values among them.
std::uint64_t any_operand(Dice& dice) {
  const auto word = [&]() -> std::uint64_t {
    if (dice.one_in(4)) return dice.between(0, 40);
    if (dice.one_in(4))
      return dice.pick({0x8000'0000U, 0x7F80'0000U, 0xFF80'0000U, 0x7FFF'FFFFU, 0x3F80'8000U, 0x43E0'0000U});
    return dice.between(0, 1) << 31 | dice.between(0x3000'0000, 0x4FFF'FFFF);
  };
  const std::uint64_t high = word();
  return high << 32 | word();
}

TEST_F(Bits, OfInstructions) {
  Dice dice(1);
  std::vector<Operands> operands(256);
  for (const auto& [text, known_operands, known_result] : known_results()) {
    EXPECT_EQ(run_instruction(text, {known_operands})[0], known_result) << text;
    for (Operands& some : operands) some = {any_operand(dice), any_operand(dice), any_operand(dice)};
    const std::vector<std::uint64_t> results = run_instruction(text, operands);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      file_ << text << ' ' << operands[i][0] << ' ' << operands[i][1] << ' ' << operands[i][2] << ": " << results[i]
            << '\n';
    }
  }
}

// The simulator has short cuts for the first of each pair, and takes the general way for the second.
TEST_F(Bits, OfHalvesAreTheSameEitherWay) {
  constexpr std::array<const char*, 2> kPairs[] = {
      {"mov.b32 c32, 0; cvt.rn.f16x2.f32 d32, c32, a32;", "cvt.rn.f16.f32 d16, a32;"},
      {"mov.b32 c32, 0; cvt.rn.bf16x2.f32 d32, c32, a32;", "cvt.rn.bf16.f32 d16, a32;"},
      {"cvt.f32.f16 d32, b16;", "cvt.f64.f16 d64, b16; cvt.rn.f32.f64 d32, d64; max.NaN.f32 d32, d32, d32;"},
      {"mul.rn.f16x2 d32, a32, b32;", "mov.b32 c32, 0x80008000; fma.rn.f16x2 d32, a32, b32, c32;"},
      {"mul.rn.bf16x2 d32, a32, b32;", "mov.b32 c32, 0x80008000; fma.rn.bf16x2 d32, a32, b32, c32;"}};
  Dice dice(1);
  std::vector<Operands> operands;
  for (std::uint64_t code = 0; code <= UINT16_MAX; ++code) {
    const std::uint64_t low = dice.one_in(2) ? dice.between(0, UINT16_MAX) : 0x1000 * dice.between(0, 15);  // Ties.
    operands.push_back({code << 16 | low, static_cast<std::uint64_t>(dice.between(0, UINT16_MAX)) << 16 | code});
  }
  for (const auto& [short_cut, general] : kPairs) {
    EXPECT_TRUE(run_instruction(short_cut, operands) == run_instruction(general, operands)) << short_cut;
  }
}

// Sums of small integers are the same in any order, but a GPU only approximates most activations.
TEST_F(Bits, OfProducts) {
  if (!file_.is_open()) GTEST_SKIP() << "PLUMB_BITS names no file";
  Dice dice(1);
  for (const Product& product : all_products(dice, 1)) {
    if (!product.is_exact) continue;
    const std::unique_ptr<Trial> trial = product.lay_out();
    trial->prepare();
    trial->launch();
    std::uint64_t digest = 0;
    for (const std::uint32_t bits : trial->output_bits()) digest = scramble(digest ^ bits);
    file_ << product.kernel << ": " << digest << '\n';
    EXPECT_EQ(trial->faults(), "") << trial->description();
  }
}

}  // namespace
}  // namespace plumb::rig
