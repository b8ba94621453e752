// Arithmetic on two 16-bit floats in one register. Subnormals are kept.
#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

PLUMB_DEVICE std::uint32_t fma_bf16x2(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  std::uint32_t sum = 0;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

PLUMB_DEVICE std::uint32_t multiply_bf16x2(std::uint32_t a, std::uint32_t b) {
#if __CUDA_ARCH__ >= 900
  std::uint32_t product = 0;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
#else
  return fma_bf16x2(a, b, 0x80008000U);
#endif
}

/// The bits of `a` that `Mask` has, and the others of `b`. Written in C++, it would be merged with later masks, each of
/// which would then take an instruction more.
template <std::uint32_t Mask>
PLUMB_DEVICE std::uint32_t select_bits(std::uint32_t a, std::uint32_t b) {
  std::uint32_t mixed = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xE4;" : "=r"(mixed) : "r"(a), "r"(b), "n"(Mask));
  return mixed;
}

/// `(bits & mask) ^ flips`. Written in C++ with two constants, it would take two instructions.
PLUMB_DEVICE std::uint32_t mask_and_flip(std::uint32_t bits, std::uint32_t mask, std::uint32_t flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(bits) : "r"(mask), "r"(flips));
  return bits;
}

PLUMB_DEVICE std::uint32_t add_bf16x2(std::uint32_t a, std::uint32_t b) {
#if __CUDA_ARCH__ >= 900
  asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  return fma_bf16x2(a, 0x3F803F80U, b);
#endif
}

PLUMB_DEVICE std::uint32_t add_f16x2(std::uint32_t a, std::uint32_t b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// It keeps a NaN.
PLUMB_DEVICE std::uint32_t max_nan_bf16x2(std::uint32_t a, std::uint32_t b) {
  std::uint32_t larger = 0;
  asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  return larger;
}

PLUMB_DEVICE std::uint32_t multiply_f16x2(std::uint32_t a, std::uint32_t b) {
  std::uint32_t product = 0;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

/// One half of a pair, in both halves. It folds into the multiplication that takes it.
PLUMB_DEVICE std::uint32_t both_halves(std::uint32_t pair, bool high) {
  std::uint32_t both = 0;
  if (high) asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, h};}" : "=r"(both) : "r"(pair));
  if (!high) asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {l, l};}" : "=r"(both) : "r"(pair));
  return both;
}

PLUMB_DEVICE std::uint32_t widen_e4m3x2(std::uint16_t codes) {
#if __CUDA_ARCH__ >= 890
  std::uint32_t f16x2 = 0;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(f16x2) : "h"(codes));
  return f16x2;
#else
  // E4M3 lacks one bit of exponent, which is set for its NaN alone. The product by 256 makes up for the bias.
  const std::uint32_t high = __byte_perm(codes, 0, 0x1404);
  const std::uint32_t magnitudes = high & 0x7F007F00;
  const std::uint32_t extended = magnitudes | ((magnitudes + 0x01000100) & 0x80008000);
  return multiply_f16x2(extended >> 1 | (high & 0x80008000), 0x5C005C00);
#endif
}

}  // namespace plumb::ptx
