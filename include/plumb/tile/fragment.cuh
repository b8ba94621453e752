#pragma once

#include <cstdint>
#include <type_traits>

#include "plumb/core/element.hpp"
#include "plumb/core/macros.hpp"

namespace plumb {
namespace detail {

/// The widest access that moves a fragment of this many bytes.
PLUMB_HOST_DEVICE constexpr int widest_access(int bytes) {
  if (bytes % 16 == 0) return 16;
  return bytes % 8 == 0 ? 8 : 4;
}

}  // namespace detail

/// `Count` elements in a thread's registers. They are kept as 32-bit words and converted by value, never through a
/// pointer. Index with constants: a run-time index moves the fragment to local memory.
template <class T, int Count>
struct alignas(detail::widest_access(Count* bits_of<T> / 8)) Fragment {
  static_assert(bits_of<T> <= 64, "plumb: a fragment's elements are at most 64 bits wide");
  using Element = T;
  using Word = std::conditional_t<std::is_same_v<T, float>, float, std::uint32_t>;
  static constexpr int kCount = Count;
  static constexpr int kWords = (Count * bits_of<T> + 31) / 32;

  Word words[kWords];

  [[nodiscard]] PLUMB_DEVICE std::uint32_t word(int index) const {
    return __builtin_bit_cast(std::uint32_t, words[index]);
  }
  PLUMB_DEVICE void set_word(int index, std::uint32_t bits) { words[index] = __builtin_bit_cast(Word, bits); }

  [[nodiscard]] PLUMB_DEVICE T get(int index) const {
    if constexpr (bits_of<T> == 64) {
      return __builtin_bit_cast(T, std::uint64_t{word(2 * index + 1)} << 32 | word(2 * index));
    } else {
      return __builtin_bit_cast(T, static_cast<Bits>(field<bits_of<T>>(index)));
    }
  }
  PLUMB_DEVICE void set(int index, T value) {
    if constexpr (bits_of<T> == 64) {
      set_word(2 * index, static_cast<std::uint32_t>(__builtin_bit_cast(std::uint64_t, value)));
      set_word(2 * index + 1, static_cast<std::uint32_t>(__builtin_bit_cast(std::uint64_t, value) >> 32));
    } else {
      set_field<bits_of<T>>(index, __builtin_bit_cast(Bits, value));
    }
  }

  /// The `index`th run of `Length` elements, a power of two.
  template <int Length>
  [[nodiscard]] PLUMB_DEVICE Fragment<T, Length> run(int index) const {
    Fragment<T, Length> part;
    if constexpr (Length * bits_of<T> < 32) {
      part.set_word(0, field<Length * bits_of<T>>(index));
    } else {
#pragma unroll
      for (int i = 0; i < part.kWords; ++i) part.words[i] = words[index * part.kWords + i];
    }
    return part;
  }
  template <int Length>
  PLUMB_DEVICE void set_run(int index, const Fragment<T, Length>& part) {
    if constexpr (Length * bits_of<T> < 32) {
      set_field<Length * bits_of<T>>(index, part.word(0));
    } else {
#pragma unroll
      for (int i = 0; i < part.kWords; ++i) words[index * part.kWords + i] = part.words[i];
    }
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t,
                                  std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint8_t>>;

  template <int Width>
  [[nodiscard]] PLUMB_DEVICE std::uint32_t field(int index) const {
    constexpr int kPerWord = 32 / Width;
    return word(index / kPerWord) >> (index % kPerWord * Width) & ~0U >> (32 - Width);
  }
  template <int Width>
  PLUMB_DEVICE void set_field(int index, std::uint32_t bits) {
    constexpr int kPerWord = 32 / Width;
    constexpr std::uint32_t kMask = ~0U >> (32 - Width);
    const int shift = index % kPerWord * Width;
    const std::uint32_t others = kPerWord == 1 ? 0 : word(index / kPerWord) & ~(kMask << shift);
    set_word(index / kPerWord, others | (bits & kMask) << shift);
  }
};

/// A thread's share of a warp's 16 x Cols sums, in the layout of both wgmma and mma.sync. Element i lies in row
/// lane / 4 + 8 * (i / 2 % 2) and column 8 * (i / 4) + 2 * (lane % 4) + i % 2.
template <int Cols>
using Accumulator = Fragment<float, Cols / 2>;

}  // namespace plumb
