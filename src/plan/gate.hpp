// The gated activation between an expert's two products.
#pragma once

#include <cmath>
#include <cstdint>

#include "plumb/core/operand.hpp"

namespace plumb::detail {

/// Where gate and up values lie among the 2 I columns of the first product.
enum class GateOrder : std::uint8_t { none, gate_first, up_first, interleaved };

/// With g = min(gate, limit) and u = clamp(up, -limit, limit), it is (u + up_offset) * g * sigmoid(z), where
/// z = linear * g + cubic * g^3. That covers SiLU, the tanh form of GELU and gpt-oss's activation.
struct GateFunction {
  float linear = 1, cubic = 0;
  float limit = INFINITY;
  float up_offset = 0;

  /// NaN stays NaN.
  [[nodiscard]] PLUMB_HOST_DEVICE float operator()(float gate, float up) const {
    const float g = gate > limit ? limit : gate;
    const float u = up > limit ? limit : (up < -limit ? -limit : up);
    const float z = g * fmaf(cubic * g, g, linear);
#ifdef __CUDA_ARCH__
    return (u + up_offset) * __fdividef(g, 1 + __expf(-z));
#else
    return (u + up_offset) * (g / (1 + std::exp(-z)));
#endif
  }
};

/// Asks a product split by rows to write `function` of its results, rounded to D's type first, to `gated`. D itself is
/// written as well, unless its address is 0. Neither is written past the last offset.
struct Gate {
  GateOrder order = GateOrder::none;
  GateFunction function;
  Operand gated;  ///< [1, M, N / 2], of D's type.

  [[nodiscard]] constexpr bool present() const { return order != GateOrder::none; }
};

}  // namespace plumb::detail
