// What each lane gives the block-scaled MMA of 16 x 8 x 64, and where in a stage the kernel finds it.
#pragma once

#include <cstdint>

namespace plumb::detail::sm120 {

inline constexpr int kMmaK = 64;
inline constexpr int kScaleBytes = 16;  ///< A stage holds such a chunk of each row's scales, the least that TMA moves.

/// A register holds 8 consecutive values of K from one row of A, or from one column of B.
struct Run {
  int row, k;
};

constexpr Run run_of_a(int lane, int word) { return {lane / 4 + 8 * (word % 2), 8 * (lane % 4) + 32 * (word / 2)}; }
constexpr Run run_of_b(int lane, int word) { return {lane / 4, 8 * (lane % 4) + 32 * word}; }

/// The lane whose word of scales the instruction reads for a row of A, or for a column of B.
constexpr int scale_lane(int row) { return 4 * (row % 8) + row / 8; }

/// The row of A whose scales a lane loads. Those of lanes 2 and 3 of a quad are ignored.
constexpr int scale_row_of_a(int lane) { return lane / 4 + 8 * (lane % 2); }
constexpr int scale_row_of_b(int lane) { return lane / 4; }

/// Which chunk of a row's scales a step loads, if each of its four MMAs takes `scales` of them.
constexpr int scale_chunk(int scales, int step) { return step * scales >> 2; }

/// The word of that chunk which has the scales of one of the MMAs.
constexpr int scale_word(int scales, int step, int quarter) { return (step * scales & 3) + quarter * scales / 4; }

/// The value of the low four bits.
constexpr float e2m1_value(std::uint32_t code) {
  // As an FP32 with the same fields, the value is 2^126 times too small.
  return __builtin_bit_cast(float, (code & 8) << 28 | (code & 7) << 22) * 0x1P126F;
}

/// The value of the scale that covers `k` in a word of scales. The instruction's E4M3 has no sign.
constexpr float scale_value(int block, std::uint32_t scales, int k) {
  constexpr std::uint32_t kNan = 0x7FC00000;
  const std::uint32_t code = block == 16 ? scales >> k / 16 * 8 & 0x7F : scales >> k / 32 * 8 & 0xFF;
  if (block == 16) return __builtin_bit_cast(float, code == 0x7F ? kNan : code << 20) * 0x1P120F;
  return code == 0 ? 0x1P-127F : __builtin_bit_cast(float, code == 0xFF ? kNan : code << 23);
}

}  // namespace plumb::detail::sm120
