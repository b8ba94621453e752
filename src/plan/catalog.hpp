// Every GEMM kernel that the library ships. Element type, layouts, cluster shape and the whole epilogue are run-time
// choices, so a kernel is little more than a tile shape.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace plumb::detail {

enum class Family : std::uint8_t {
  plain,          // Hopper, both operands aligned
  shifted_k,      // Hopper, a K-major A at any alignment
  shifted_mn,     // Hopper, an M-major A at any alignment
  fp8,            // Hopper, two FP8 operands with scales
  fp4,            // Hopper, an FP4 A with scales and a 16-bit B
  portable_half,  // mma.sync on BF16 or FP16
  portable_tf32,  // mma.sync on FP32 rounded to TF32
  portable_fp32,  // no tensor cores
};

/// How the scales of two FP8 operands vary within a tile, which decides what a step costs.
enum class Promotion : std::uint8_t {
  by_row,      // B's scale is the same for a pass: one instruction for each sum.
  by_element,  // Two.
  at_end,      // Neither changes along K: one, and the last step scales the sums.
};

struct KernelSpec {
  Family family;
  int tile_m, tile_n, stages;

  bool operator==(const KernelSpec&) const = default;

  [[nodiscard]] constexpr bool hopper() const { return family <= Family::fp4; }
  [[nodiscard]] constexpr bool shifted() const { return family == Family::shifted_k || family == Family::shifted_mn; }
  [[nodiscard]] constexpr bool scaled() const { return family == Family::fp8 || family == Family::fp4; }

  /// A stage holds 128 bytes of K; of FP4 as much of that as leaves room for B.
  [[nodiscard]] constexpr int tile_k() const {
    if (family == Family::fp4) return tile_m * tile_n <= 128 * 64 ? 256 : (tile_m * tile_n <= 128 * 128 ? 128 : 64);
    if (family == Family::fp8) return 128;
    return family > Family::portable_half ? 32 : 64;
  }

  /// What a stage holds of one row of A or one column of B, scales included.
  [[nodiscard]] constexpr int line_bytes_a() const {
    if (family == Family::fp4) return tile_k() / 2 + 16;
    return family == Family::fp8 ? 136 : 128;
  }
  [[nodiscard]] constexpr int line_bytes_b() const { return family == Family::fp4 ? 2 * tile_k() : line_bytes_a(); }

  /// For each consumer warp. Scaled kernels have no registers to spare for finished results, so their scratch holds
  /// them all.
  [[nodiscard]] constexpr int scratch_bytes() const { return scaled() ? std::max(2560, 32 * (tile_n + 8)) : 4224; }

  /// Each instance asserts that its own plan of shared memory comes to this.
  [[nodiscard]] constexpr int shared_bytes() const {
    if (!hopper()) return stages * (tile_m + tile_n) * 128 + 127;
    const int shifted_lines = family == Family::shifted_k ? tile_m : (family == Family::shifted_mn ? tile_k() : 0);
    const int spare_scales = family == Family::fp8 ? -tile_n & 31 : 0;
    const int stage = tile_m * line_bytes_a() + tile_n * line_bytes_b() + 16 * shifted_lines + 8 * spare_scales;
    return stages * (stage + 16) + tile_m / 16 * scratch_bytes() + 1023;
  }
};

inline constexpr std::array kCatalog = std::to_array<KernelSpec>({
    {Family::plain, 128, 256, 4},
    {Family::plain, 128, 224, 4},
    {Family::plain, 128, 208, 4},
    {Family::plain, 128, 192, 4},
    {Family::plain, 128, 160, 5},
    {Family::plain, 128, 128, 6},
    {Family::plain, 128, 96, 6},
    {Family::plain, 128, 64, 8},
    {Family::plain, 128, 32, 9},
    {Family::plain, 64, 256, 5},
    {Family::plain, 64, 128, 8},
    {Family::plain, 64, 64, 13},
    {Family::plain, 64, 32, 16},
    {Family::plain, 64, 16, 16},
    {Family::shifted_k, 128, 256, 3},
    {Family::shifted_k, 128, 192, 4},
    {Family::shifted_k, 128, 128, 5},
    {Family::shifted_k, 128, 64, 7},
    {Family::shifted_k, 64, 16, 16},
    {Family::shifted_mn, 128, 256, 3},
    {Family::shifted_mn, 128, 192, 4},
    {Family::shifted_mn, 128, 128, 5},
    {Family::shifted_mn, 128, 64, 7},
    {Family::shifted_mn, 128, 16, 9},
    {Family::fp8, 128, 256, 3},
    {Family::fp8, 128, 128, 5},
    {Family::fp8, 128, 64, 8},
    {Family::fp8, 128, 32, 9},
    {Family::fp8, 64, 128, 8},
    {Family::fp8, 64, 64, 12},
    {Family::fp8, 64, 32, 16},
    {Family::fp8, 64, 16, 16},
    {Family::fp4, 128, 256, 4},
    {Family::fp4, 128, 128, 4},
    {Family::fp4, 128, 64, 4},
    {Family::fp4, 128, 32, 6},
    {Family::fp4, 128, 16, 7},
    {Family::fp4, 256, 16, 4},
    {Family::fp4, 256, 64, 5},
    {Family::portable_half, 128, 256, 3},
    {Family::portable_half, 128, 128, 3},
    {Family::portable_half, 64, 64, 4},
    {Family::portable_tf32, 128, 256, 3},
    {Family::portable_tf32, 128, 128, 3},
    {Family::portable_tf32, 64, 64, 4},
    {Family::portable_fp32, 128, 256, 3},
    {Family::portable_fp32, 128, 128, 3},
    {Family::portable_fp32, 64, 64, 4},
});

}  // namespace plumb::detail
