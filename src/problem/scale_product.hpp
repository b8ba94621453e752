#pragma once

#include "plumb/core/macros.hpp"

namespace plumb::detail {

/// Multiplies a sum by two global scales. Their product may leave FP32's normal range where the result does not, and
/// then they are applied in turn.
struct ScaleProduct {
  float first = 1, second = 1;

  PLUMB_HOST_DEVICE static ScaleProduct of(float a, float b) {
    const float size = a * b < 0 ? -(a * b) : a * b;
    return size >= 0x1p-126F && size <= 0x1p127F ? ScaleProduct{1, a * b} : ScaleProduct{a, b};
  }

  PLUMB_HOST_DEVICE float operator()(float sum) const { return sum * first * second; }
};

/// Where two operands are dequantised and their global scales join alpha, this much of each goes into the values. It is
/// a power of two, so they stay exact, and what is left of the two has a normal product.
PLUMB_HOST_DEVICE float coarse_part(float global) {
  const float size = global < 0 ? -global : global;
  if (size < 0x1p-50F) return 0x1p-50F;
  return size > 0x1p60F ? 0x1p60F : 1;
}

}  // namespace plumb::detail
