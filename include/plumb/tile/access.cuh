// Single loads and stores, as wide as the pointer's type proves legal and no wider.
#pragma once

#include <cstddef>
#include <type_traits>

#include "plumb/core/ptr.hpp"
#include "plumb/ptx/memory.cuh"
#include "plumb/tile/fragment.cuh"

namespace plumb {
namespace detail {

template <int Bits, int AlignBits>
PLUMB_DEVICE constexpr int checked_access_bytes() {
  static_assert(Bits >= 8 && Bits <= 128 && (Bits & (Bits - 1)) == 0, "plumb: one access moves 1, 2, 4, 8 or 16 bytes");
  static_assert(AlignBits >= Bits,
                "plumb: this access is wider than the pointer's proven alignment; move fewer elements, or prove more "
                "with aligned<N>() on the pointer and as_multiple<N>() on each stride");
  return Bits / 8;
}

template <int Bytes, class T, int Count>
PLUMB_DEVICE ptx::Words<Bytes> to_words(const Fragment<T, Count>& values) {
  ptx::Words<Bytes> words;
#pragma unroll
  for (int i = 0; i < Fragment<T, Count>::kWords; ++i) words.at[i] = values.word(i);
  return words;
}

template <class T, int Count, int Bytes>
PLUMB_DEVICE Fragment<T, Count> from_words(const ptx::Words<Bytes>& words) {
  Fragment<T, Count> values;
#pragma unroll
  for (int i = 0; i < Fragment<T, Count>::kWords; ++i) values.set_word(i, words.at[i]);
  return values;
}

}  // namespace detail

/// `Count` consecutive elements, in one instruction.
template <int Count, class T, Space S, int AlignBits>
PLUMB_DEVICE Fragment<std::remove_const_t<T>, Count> load(BitPtr<T, S, AlignBits> from) {
  constexpr int kBytes = detail::checked_access_bytes<Count * bits_of<T>, AlignBits>();
  if constexpr (S == Space::global) {
    return detail::from_words<std::remove_const_t<T>, Count>(ptx::ld_global<kBytes>(from.address()));
  } else {
    return detail::from_words<std::remove_const_t<T>, Count>(ptx::ld_shared<kBytes>(from.address()));
  }
}

template <class T, Space S, int AlignBits, int Count>
PLUMB_DEVICE void store(BitPtr<T, S, AlignBits> to, const Fragment<T, Count>& values) {
  constexpr int kBytes = detail::checked_access_bytes<Count * bits_of<T>, AlignBits>();
  if constexpr (S == Space::global) {
    ptx::st_global(to.address(), detail::to_words<kBytes>(values));
  } else {
    ptx::st_shared(to.address(), detail::to_words<kBytes>(values));
  }
}

/// stmatrix: each word of `values` is this lane's share of one 8x8 matrix, and lane 8 * i + r passes the address of
/// row r of matrix i.
template <class T, int AlignBits, int Count>
PLUMB_DEVICE void store_matrices(BitPtr<T, Space::shared, AlignBits> row, const Fragment<T, Count>& values) {
  detail::checked_access_bytes<128, AlignBits>();
  ptx::stmatrix(row.address(), detail::to_words<Count * bits_of<T> / 8>(values));
}

/// The block's dynamic shared memory. Nothing is assumed about its alignment: bind an Arena to it.
PLUMB_DEVICE Ptr<std::byte, Space::shared> dynamic_shared() {
  return unsafe_assume<std::byte, Space::shared>(ptx::dynamic_shared_address());
}

}  // namespace plumb
