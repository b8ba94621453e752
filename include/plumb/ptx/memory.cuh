// Loads and stores of an exact width. None is ld.global.nc, which ptxas moves above the grid wait.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

/// The registers of one access. A narrower access uses the low bits of one word.
template <int Bytes>
struct Words {
  static_assert(Bytes == 1 || Bytes == 2 || Bytes == 4 || Bytes == 8 || Bytes == 16);
  std::uint32_t at[(Bytes + 3) / 4];
};

// NOLINTBEGIN(bugprone-macro-parentheses): asm takes string literals.
#define PLUMB_DEFINE_ACCESS(SPACE, ADDRESS, CONSTRAINT)                                                              \
  template <int Bytes>                                                                                               \
  PLUMB_DEVICE Words<Bytes> ld_##SPACE(ADDRESS address) {                                                            \
    Words<Bytes> w;                                                                                                  \
    if constexpr (Bytes == 1)                                                                                        \
      asm volatile("ld." #SPACE ".u8 %0, [%1];" : "=r"(w.at[0]) : CONSTRAINT(address) : "memory");                   \
    if constexpr (Bytes == 2)                                                                                        \
      asm volatile("ld." #SPACE ".u16 %0, [%1];" : "=r"(w.at[0]) : CONSTRAINT(address) : "memory");                  \
    if constexpr (Bytes == 4)                                                                                        \
      asm volatile("ld." #SPACE ".b32 %0, [%1];" : "=r"(w.at[0]) : CONSTRAINT(address) : "memory");                  \
    if constexpr (Bytes == 8)                                                                                        \
      asm volatile("ld." #SPACE ".v2.b32 {%0, %1}, [%2];"                                                            \
                   : "=r"(w.at[0]), "=r"(w.at[1])                                                                    \
                   : CONSTRAINT(address)                                                                             \
                   : "memory");                                                                                      \
    if constexpr (Bytes == 16)                                                                                       \
      asm volatile("ld." #SPACE ".v4.b32 {%0, %1, %2, %3}, [%4];"                                                    \
                   : "=r"(w.at[0]), "=r"(w.at[1]), "=r"(w.at[2]), "=r"(w.at[3])                                      \
                   : CONSTRAINT(address)                                                                             \
                   : "memory");                                                                                      \
    return w;                                                                                                        \
  }                                                                                                                  \
  template <int Bytes>                                                                                               \
  PLUMB_DEVICE void st_##SPACE(ADDRESS address, Words<Bytes> w) {                                                    \
    if constexpr (Bytes == 1)                                                                                        \
      asm volatile("st." #SPACE ".u8 [%0], %1;" ::CONSTRAINT(address), "r"(w.at[0]) : "memory");                     \
    if constexpr (Bytes == 2)                                                                                        \
      asm volatile("st." #SPACE ".u16 [%0], %1;" ::CONSTRAINT(address), "r"(w.at[0]) : "memory");                    \
    if constexpr (Bytes == 4)                                                                                        \
      asm volatile("st." #SPACE ".b32 [%0], %1;" ::CONSTRAINT(address), "r"(w.at[0]) : "memory");                    \
    if constexpr (Bytes == 8)                                                                                        \
      asm volatile("st." #SPACE ".v2.b32 [%0], {%1, %2};" ::CONSTRAINT(address), "r"(w.at[0]), "r"(w.at[1])          \
                   : "memory");                                                                                      \
    if constexpr (Bytes == 16)                                                                                       \
      asm volatile("st." #SPACE ".v4.b32 [%0], {%1, %2, %3, %4};" ::CONSTRAINT(address), "r"(w.at[0]), "r"(w.at[1]), \
                   "r"(w.at[2]), "r"(w.at[3])                                                                        \
                   : "memory");                                                                                      \
  }
// NOLINTEND(bugprone-macro-parentheses)
PLUMB_DEFINE_ACCESS(global, std::uint64_t, "l")
PLUMB_DEFINE_ACCESS(shared, std::uint32_t, "r")
#undef PLUMB_DEFINE_ACCESS

template <class T>
PLUMB_DEVICE T& global_object(std::uint64_t address) {
  return *static_cast<T*>(__cvta_global_to_generic(address));
}

template <class T>
PLUMB_DEVICE T& shared_object(std::uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

PLUMB_DEVICE void prefetch_l2(std::uint64_t address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Replaces the bits of a word that `mask` selects, while other threads may be replacing the others.
PLUMB_DEVICE void replace_bits_global(std::uint64_t word, std::uint32_t mask, std::uint32_t bits) {
  asm volatile("red.global.and.b32 [%0], %1; red.global.or.b32 [%0], %2;" ::"l"(word), "r"(~mask), "r"(bits & mask)
               : "memory");
}
PLUMB_DEVICE void replace_bits_shared(std::uint32_t word, std::uint32_t mask, std::uint32_t bits) {
  asm volatile("red.shared.and.b32 [%0], %1; red.shared.or.b32 [%0], %2;" ::"r"(word), "r"(~mask), "r"(bits & mask)
               : "memory");
}

PLUMB_DEVICE std::uint32_t dynamic_shared_address() {
  extern __shared__ std::byte plumb_dynamic_shared[];
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(plumb_dynamic_shared));
}

}  // namespace plumb::ptx
