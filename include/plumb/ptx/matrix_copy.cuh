// A warp's loads and stores of 8x8 matrices of 16-bit elements, one register each. Lane 8 * i + r gives the address of
// row r of matrix i.
#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"
#include "plumb/ptx/memory.cuh"

namespace plumb::ptx {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
inline constexpr bool kHasStmatrix = false;
#else
inline constexpr bool kHasStmatrix = true;
#endif

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): asm takes string literals.
#define PLUMB_LDMATRIX(FORM, REGISTERS, ADDRESS, ...) \
  asm volatile("ldmatrix.sync.aligned.m8n8" FORM ".shared.b16 " REGISTERS ", [" ADDRESS "];" \
               : __VA_ARGS__ : "r"(row) : "memory")
#define PLUMB_STMATRIX(FORM, REGISTERS, ADDRESS, ...) \
  asm volatile("stmatrix.sync.aligned.m8n8" FORM ".shared.b16 [" ADDRESS "], " REGISTERS ";" \
               :: __VA_ARGS__, "r"(row) : "memory")
#define PLUMB_EACH_WIDTH(INSTRUCTION, TRANS, USE) \
  if constexpr (Bytes == 4) INSTRUCTION(".x1" TRANS, "{%0}", "%1", USE(w.at[0])); \
  if constexpr (Bytes == 8) INSTRUCTION(".x2" TRANS, "{%0, %1}", "%2", USE(w.at[0]), USE(w.at[1])); \
  if constexpr (Bytes == 16) \
    INSTRUCTION(".x4" TRANS, "{%0, %1, %2, %3}", "%4", USE(w.at[0]), USE(w.at[1]), USE(w.at[2]), USE(w.at[3]))
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

template <int Bytes, bool Transposed = false>
PLUMB_DEVICE Words<Bytes> ldmatrix(std::uint32_t row) {
  static_assert(Bytes >= 4);
  Words<Bytes> w;
  if constexpr (Transposed) {
    PLUMB_EACH_WIDTH(PLUMB_LDMATRIX, ".trans", "=r");
  } else {
    PLUMB_EACH_WIDTH(PLUMB_LDMATRIX, "", "=r");
  }
  return w;
}

template <bool Transposed = false, int Bytes>
PLUMB_DEVICE void stmatrix(std::uint32_t row, Words<Bytes> w) {
  static_assert(Bytes >= 4);
  if constexpr (Transposed) {
    PLUMB_EACH_WIDTH(PLUMB_STMATRIX, ".trans", "r");
  } else {
    PLUMB_EACH_WIDTH(PLUMB_STMATRIX, "", "r");
  }
}

#undef PLUMB_EACH_WIDTH
#undef PLUMB_LDMATRIX
#undef PLUMB_STMATRIX

}  // namespace plumb::ptx
