// A warp's matrix multiplies of 8-bit and 4-bit floats: 16 x 8 sums in FP32, over 256 bits of K.
#pragma once

#include <cstdint>

#include "plumb/ptx/mma.cuh"

namespace plumb::ptx {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
inline constexpr bool kHasFp8Mma = false;
#else
inline constexpr bool kHasFp8Mma = true;
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): asm takes string literals.
#define PLUMB_MIXED_MMA(TYPE_A, TYPE_B)                                               \
  if constexpr (A == MmaInput::TYPE_A && B == MmaInput::TYPE_B)                       \
  asm volatile("mma.sync.aligned.m16n8k32.row.col.f32." #TYPE_A "." #TYPE_B           \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#define PLUMB_SCALED_MMA(SHAPE, KIND, VECTOR, TYPES, SCALE)                                                     \
  asm volatile("mma.sync.aligned." SHAPE ".row.col.kind::" KIND ".block_scale.scale_vec::" VECTOR ".f32." TYPES \
               ".f32." SCALE                                                                                    \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, %10, {0, 0}, %11, {0, 0};"     \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                 \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(scales_a), "r"(scales_b))
// NOLINTEND(bugprone-macro-parentheses)

/// Each operand is E4M3 or E5M2. Needs kHasFp8Mma.
template <MmaInput A, MmaInput B>
PLUMB_DEVICE void mma_fp8(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  static_assert(A >= MmaInput::e4m3 && B >= MmaInput::e4m3);
  if constexpr (A == B) mma<A>(d, a, b);
  PLUMB_MIXED_MMA(e4m3, e5m2);
  PLUMB_MIXED_MMA(e5m2, e4m3);
}

/// E2M1 by E2M1, for sm_120a or sm_120f. `Block` values of K share a scale: 16 an unsigned E4M3, or 32 an E8M0. The
/// scales are the low bytes of a word. In each quad of lanes, lanes 0 and 1 give those of A's two rows, and lane 0
/// those of B's column.
template <int Block>
PLUMB_DEVICE void mma_block_scaled(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2],
                                   std::uint32_t scales_a, std::uint32_t scales_b) {
  static_assert(Block == 16 || Block == 32);
  if constexpr (Block == 16) PLUMB_SCALED_MMA("m16n8k64", "mxf4nvf4", "4X", "e2m1.e2m1", "ue4m3");
  if constexpr (Block == 32) PLUMB_SCALED_MMA("m16n8k64", "mxf4nvf4", "2X", "e2m1.e2m1", "ue8m0");
}

/// Likewise for 32 values of FP8 with one E8M0. At most one operand is E5M2.
template <MmaInput A, MmaInput B>
PLUMB_DEVICE void mma_mxfp8(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2],
                            std::uint32_t scales_a, std::uint32_t scales_b) {
  static_assert(A >= MmaInput::e4m3 && B >= MmaInput::e4m3 && (A == MmaInput::e4m3 || B == MmaInput::e4m3));
  if constexpr (A == B) PLUMB_SCALED_MMA("m16n8k32", "mxf8f6f4", "1X", "e4m3.e4m3", "ue8m0");
  if constexpr (A == MmaInput::e5m2) PLUMB_SCALED_MMA("m16n8k32", "mxf8f6f4", "1X", "e5m2.e4m3", "ue8m0");
  if constexpr (B == MmaInput::e5m2) PLUMB_SCALED_MMA("m16n8k32", "mxf8f6f4", "1X", "e4m3.e5m2", "ue8m0");
}

/// The sums of mma_fp8(). GeForce cards run that at half the rate of the instruction with scales.
template <MmaInput A, MmaInput B>
PLUMB_DEVICE void fastest_mma_fp8(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
#if __CUDA_ARCH_FAMILY_SPECIFIC__ >= 1200
  constexpr std::uint32_t kOne = 127;
  mma_mxfp8<A, B>(d, a, b, kOne, kOne);
#else
  mma_fp8<A, B>(d, a, b);
#endif
}

#undef PLUMB_SCALED_MMA
#undef PLUMB_MIXED_MMA

}  // namespace plumb::ptx
