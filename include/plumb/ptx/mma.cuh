// A warp's matrix multiply: 16 x 8 sums in FP32, over 256 bits of K.
#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

enum class MmaInput : std::uint8_t { bf16, f16, tf32, e4m3, e5m2 };

// NOLINTBEGIN(bugprone-macro-parentheses): asm takes string literals.
#define PLUMB_MMA(TYPE, K)                                                            \
  if constexpr (Input == MmaInput::TYPE)                                              \
  asm volatile("mma.sync.aligned.m16n8k" #K ".row.col.f32." #TYPE "." #TYPE           \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
// NOLINTEND(bugprone-macro-parentheses)

template <MmaInput Input>
PLUMB_DEVICE void mma(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
  static_assert(Input < MmaInput::e4m3,
                "plumb: FP8 tensor cores need sm_89 or later; compile for a newer architecture");
#endif
  PLUMB_MMA(bf16, 16);
  PLUMB_MMA(f16, 16);
  PLUMB_MMA(tf32, 8);
  PLUMB_MMA(e4m3, 32);
  PLUMB_MMA(e5m2, 32);
}

#undef PLUMB_MMA

}  // namespace plumb::ptx
