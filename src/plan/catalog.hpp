// Every GEMM kernel that the library ships. Element type, layouts, cluster shape and the whole epilogue are run-time
// choices, so a kernel is little more than a tile shape.
#pragma once

#include <array>
#include <cstdint>

namespace plumb::detail {

enum class Family : std::uint8_t {
  plain,          // Hopper, both operands aligned
  shifted_k,      // Hopper, a K-major A at any alignment
  shifted_mn,     // Hopper, an M-major A at any alignment
  portable_half,  // mma.sync on BF16 or FP16
  portable_tf32,  // mma.sync on FP32 rounded to TF32
  portable_fp32,  // no tensor cores
};

struct KernelSpec {
  Family family;
  int tile_m, tile_n, stages;

  [[nodiscard]] constexpr bool hopper() const { return family <= Family::shifted_mn; }
  [[nodiscard]] constexpr bool shifted() const { return family == Family::shifted_k || family == Family::shifted_mn; }

  /// A stage holds 128 bytes of K.
  [[nodiscard]] constexpr int tile_k() const { return family > Family::portable_half ? 32 : 64; }

  /// Each instance asserts that its own plan of shared memory comes to this.
  [[nodiscard]] constexpr int shared_bytes() const {
    if (!hopper()) return stages * (tile_m + tile_n) * 128 + 127;
    const int shifted_lines = family == Family::shifted_k ? tile_m : (family == Family::shifted_mn ? tile_k() : 0);
    const int stage = (tile_m + tile_n) * 128 + 16 * shifted_lines;
    return stages * (stage + 16) + tile_m / 16 * 4224 + 1023;
  }
};

inline constexpr std::array kCatalog = std::to_array<KernelSpec>({
    {Family::plain, 128, 256, 4},         {Family::plain, 128, 224, 4},         {Family::plain, 128, 208, 4},
    {Family::plain, 128, 192, 4},         {Family::plain, 128, 160, 5},         {Family::plain, 128, 128, 6},
    {Family::plain, 128, 96, 6},          {Family::plain, 128, 64, 8},          {Family::plain, 128, 32, 9},
    {Family::plain, 64, 256, 5},          {Family::plain, 64, 128, 8},          {Family::plain, 64, 64, 13},
    {Family::plain, 64, 32, 16},          {Family::plain, 64, 16, 16},          {Family::shifted_k, 128, 256, 3},
    {Family::shifted_k, 128, 192, 4},     {Family::shifted_k, 128, 128, 5},     {Family::shifted_k, 128, 64, 7},
    {Family::shifted_k, 64, 16, 16},      {Family::shifted_mn, 128, 256, 3},    {Family::shifted_mn, 128, 192, 4},
    {Family::shifted_mn, 128, 128, 5},    {Family::shifted_mn, 128, 64, 7},     {Family::shifted_mn, 128, 16, 9},
    {Family::portable_half, 128, 256, 3}, {Family::portable_half, 128, 128, 3}, {Family::portable_half, 64, 64, 4},
    {Family::portable_tf32, 128, 256, 3}, {Family::portable_tf32, 128, 128, 3}, {Family::portable_tf32, 64, 64, 4},
    {Family::portable_fp32, 128, 256, 3}, {Family::portable_fp32, 128, 128, 3}, {Family::portable_fp32, 64, 64, 4},
});

}  // namespace plumb::detail
