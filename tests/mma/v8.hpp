// One block-scaled MMA on known codes and scales. Every partial sum is exact in FP32.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/gemm/sm120/fragments.hpp"

namespace v8 {

constexpr unsigned code_a(int m, int k) { return (7 * (m + 1) * (k + 3) + k * k) % 17 % 16; }
constexpr unsigned code_b(int n, int k) { return (5 * (n + 2) * (k + 1) + k * k) % 19 % 16; }

/// E4M3 for blocks of 16, and E8M0 for blocks of 32.
constexpr unsigned scale_a(int block, int m, int q) { return block == 16 ? 0x30 + m + 4 * q : 120 + m + 3 * q; }
constexpr unsigned scale_b(int block, int n, int q) { return block == 16 ? 0x38 + n - 3 * q : 125 + n - q; }

/// The result by its definition, with none of the library's decoding.
inline double product(int block, int m, int n) {
  const auto code = [](unsigned bits) {
    constexpr double kValues[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    return bits < 8 ? kValues[bits] : -kValues[bits - 8];
  };
  const auto scale = [&](unsigned bits) {
    return block == 16 ? std::ldexp(8 + bits % 8, static_cast<int>(bits / 8) - 10)
                       : std::ldexp(1, static_cast<int>(bits) - 127);
  };
  double sum = 0;
  for (int k = 0; k < 64; ++k) {
    sum += code(code_a(m, k)) * scale(scale_a(block, m, k / block)) * code(code_b(n, k)) *
           scale(scale_b(block, n, k / block));
  }
  return sum;
}

/// Which product a lane's sum `i` is.
inline double sum_of(int block, int lane, int i) { return product(block, lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2); }

struct Registers {
  std::uint32_t a[4], b[2], scales_a, scales_b;
};

/// A lane's registers, as the library's maps fill them.
inline Registers registers_of(int block, int lane) {
  namespace sm120 = plumb::detail::sm120;
  Registers mine{};
  for (int i = 0; i < 32; ++i) {
    const sm120::Run run = sm120::run_of_a(lane, i / 8);
    mine.a[i / 8] |= code_a(run.row, run.k + i % 8) << i % 8 * 4;
  }
  for (int i = 0; i < 16; ++i) {
    const sm120::Run run = sm120::run_of_b(lane, i / 8);
    mine.b[i / 8] |= code_b(run.row, run.k + i % 8) << i % 8 * 4;
  }
  for (int q = 0; q < 64 / block; ++q) {
    mine.scales_a |= scale_a(block, sm120::scale_row_of_a(lane), q) << 8 * q;
    mine.scales_b |= scale_b(block, sm120::scale_row_of_b(lane), q) << 8 * q;
  }
  return mine;
}

}  // namespace v8
