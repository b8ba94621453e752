#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

PLUMB_DEVICE std::uint32_t pack_bf16(float low, float high) {
  std::uint32_t pair = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

PLUMB_DEVICE std::uint32_t pack_f16(float low, float high) {
  std::uint32_t pair = 0;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

PLUMB_DEVICE float unpack_bf16(std::uint16_t bits) { return __uint_as_float(std::uint32_t{bits} << 16); }

PLUMB_DEVICE float unpack_f16(std::uint16_t bits) {
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

PLUMB_DEVICE float round_to_tf32(float value) {
  std::uint32_t bits = 0;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return __uint_as_float(bits);
}

/// Unlike fmaxf, it keeps a NaN.
PLUMB_DEVICE float max_nan(float a, float b) {
  float larger = 0;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
}

PLUMB_DEVICE float min_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

}  // namespace plumb::ptx
