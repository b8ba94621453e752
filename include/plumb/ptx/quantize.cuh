// What quantising needs.
#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

/// Correctly rounded, for a normal number whose reciprocal is one too: rcp.rn without its test for the others.
PLUMB_DEVICE float normal_reciprocal(float value) {
  float estimate = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(value));
  return fmaf(estimate, -fmaf(estimate, value, -1), estimate);
}

// For sm_89 and later. They round to nearest and saturate, and NaN becomes 0x7F.
// NOLINTBEGIN(bugprone-macro-parentheses): asm takes string literals.
#define PLUMB_DEFINE_PACK(TYPE)                                                                       \
  PLUMB_DEVICE std::uint32_t pack_##TYPE(float first, float second, float third, float fourth) {      \
    std::uint32_t codes = 0;                                                                          \
    asm("{.reg .b16 low, high; cvt.rn.satfinite." #TYPE "x2.f32 low, %2, %1; cvt.rn.satfinite." #TYPE \
        "x2.f32 high, %4, %3; mov.b32 %0, {low, high};}"                                              \
        : "=r"(codes)                                                                                 \
        : "f"(first), "f"(second), "f"(third), "f"(fourth));                                          \
    return codes;                                                                                     \
  }
// NOLINTEND(bugprone-macro-parentheses)
PLUMB_DEFINE_PACK(e4m3)
PLUMB_DEFINE_PACK(e5m2)
#undef PLUMB_DEFINE_PACK

}  // namespace plumb::ptx
