// For sm_89 and later. They round to nearest and saturate, and NaN becomes 0x7F.
#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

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
