// The gated activation between an expert's two products.
#pragma once

#include <cmath>
#include <cstdint>

#include "plumb/core/operand.hpp"

namespace plumb::detail {

/// Where gate and up values lie among the 2 I columns of the first product.
enum class GateOrder : std::uint8_t { none, gate_first, up_first, interleaved };

/// A pair as the first product gives it, and within the limit.
struct GateInputs {
  float gate, up;
  float g, u;
};

/// With g = min(gate, limit) and u = clamp(up, -limit, limit), it is (u + up_offset) * g * sigmoid(z), where
/// z = linear * g + cubic * g^3. That covers SiLU, the tanh form of GELU and gpt-oss's activation.
struct GateFunction {
  float linear = 1, cubic = kSiluCubic;
  float limit = INFINITY;
  float up_offset = 0;

  bool operator==(const GateFunction&) const = default;

  /// NaN stays NaN. Kernels have a quicker way, gate_inputs().
  [[nodiscard]] GateInputs inputs(float gate, float up) const {
    return {gate, up, gate > limit ? limit : gate, std::fabs(up) > limit ? std::copysign(limit, up) : up};
  }

  [[nodiscard]] PLUMB_HOST_DEVICE float z(float g) const { return g * fmaf(cubic * g, g, linear); }

  /// Kernels use apply_gate().
  [[nodiscard]] float operator()(GateInputs inputs) const {
    const auto [gate, up, g, u] = inputs;
    return is_shut(z(g), up) ? 0 : (u + up_offset) * (g / (1 + std::exp(-z(g))));
  }

  /// Whether the sigmoid is zero in FP32. So is the result then, even if gate or up overflowed FP16 to an infinity.
  [[nodiscard]] PLUMB_HOST_DEVICE static bool is_shut(float z, float up) { return z < -89 && !std::isnan(up); }
};

/// Which rows of the weights a tile holds. Where gates and ups are halves, its bands come from each in turn, so that
/// pairs meet without any interleaving of the weights.
struct RowBands {
  static constexpr int kRows = 32;
  int up_gap = 0;  ///< The rows in one half; 0 if the tile's rows are consecutive.

  template <int Rows = kRows>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int row(int tile_start, int band) const {
    return up_gap == 0 ? tile_start + Rows * band : (tile_start >> 1) + (band & 1) * up_gap + (band >> 1) * Rows;
  }

  /// The last row that a tile which ends at `tile_end` uses.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int last_row(int tile_end) const {
    return (up_gap == 0 ? tile_end : up_gap + (tile_end >> 1)) - 1;
  }
};

/// Asks a product split by rows to write `function` of its results, rounded to D's type first, to `gated`. D itself is
/// written as well, unless its address is 0. Neither is written past the last offset. Besides the gate, the product may
/// have only a bias of D's type for each column, and the alphas that dequantising leaves to the portable kernel.
struct Gate {
  GateOrder order = GateOrder::none;
  GateFunction function;
  Operand gated;  ///< [1, M, N / 2], of D's type, or E4M3 codes.
  /// For codes: the results, rounded to D's type, are quantised to fp8_1x128. A column of FP32 scales is contiguous.
  std::uintptr_t scales = 0;
  std::int64_t scale_pitch = 0;

  [[nodiscard]] constexpr bool present() const { return order != GateOrder::none; }
  [[nodiscard]] constexpr bool quantizes() const { return gated.type == DType::e4m3; }
  [[nodiscard]] constexpr bool in_halves() const { return present() && order != GateOrder::interleaved; }

  /// For a product that has `n` columns.
  [[nodiscard]] constexpr RowBands bands(std::int64_t n) const { return {in_halves() ? static_cast<int>(n / 2) : 0}; }
};

}  // namespace plumb::detail
