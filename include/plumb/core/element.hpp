#pragma once

#include <cstdint>
#include <type_traits>

namespace plumb {

/// The width of an element in memory. Types that pack several to a byte specialise this.
template <class T>
struct ElementBits : std::integral_constant<int, 8 * sizeof(T)> {};

/// Any 4-bit element, such as FP4 or INT4. Two share a byte in memory, the first in its low half.
struct Nibble {
  std::uint8_t bits;
};
template <>
struct ElementBits<Nibble> : std::integral_constant<int, 4> {};

/// FP32 in global memory, which TMA rounds to TF32 as it loads it.
struct Tf32 {
  std::uint32_t bits;
};

template <class T>
inline constexpr int bits_of = ElementBits<std::remove_cv_t<T>>::value;

}  // namespace plumb
