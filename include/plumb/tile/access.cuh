// Single loads and stores, as wide as the pointer's type proves legal and no wider.
#pragma once

#include <cstddef>
#include <type_traits>

#include "plumb/core/ptr.hpp"
#include "plumb/ptx/async_copy.cuh"
#include "plumb/ptx/matrix_copy.cuh"
#include "plumb/ptx/memory.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/fragment.cuh"
#include "plumb/tile/pending.hpp"

namespace plumb {
namespace detail {

template <int Bits, int AlignBits>
PLUMB_DEVICE constexpr int checked_access_bytes() {
  static_assert(Bits > 0 && Bits <= 128 && (Bits & (Bits - 1)) == 0,
                "plumb: one access moves a power of two of elements, and at most 16 bytes");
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
  if constexpr (kBytes == 0) {
    return load<8 / bits_of<T>>(from.template align_down<1>()).template run<Count>(from.template phase<1>() / Count);
  } else if constexpr (S == Space::global) {
    return detail::from_words<std::remove_const_t<T>, Count>(ptx::ld_global<kBytes>(from.address()));
  } else {
    return detail::from_words<std::remove_const_t<T>, Count>(ptx::ld_shared<kBytes>(from.address()));
  }
}

/// Less than a byte is stored by atomics on the aligned 32-bit word around it: slow, but the neighbours are safe.
template <class T, Space S, int AlignBits, int Count>
PLUMB_DEVICE void store(BitPtr<T, S, AlignBits> to, const Fragment<std::remove_const_t<T>, Count>& values) {
  static_assert(!std::is_const_v<T>, "plumb: this pointer is to const elements; store through one that is not");
  constexpr int kBytes = detail::checked_access_bytes<Count * bits_of<T>, AlignBits>();
  if constexpr (kBytes == 0) {
    const int shift = to.template phase<4>() * bits_of<T>;
    const std::uint32_t mask = ((1U << Count * bits_of<T>)-1) << shift;
    const auto word = to.template align_down<4>().address();
    if constexpr (S == Space::global) ptx::replace_bits_global(word, mask, values.word(0) << shift);
    if constexpr (S == Space::shared) ptx::replace_bits_shared(word, mask, values.word(0) << shift);
  } else if constexpr (S == Space::global) {
    ptx::st_global(to.address(), detail::to_words<kBytes>(values));
  } else {
    ptx::st_shared(to.address(), detail::to_words<kBytes>(values));
  }
}

/// One element.
template <class T, Space S, int AlignBits>
PLUMB_DEVICE std::remove_const_t<T> load(BitPtr<T, S, AlignBits> from) {
  return load<1>(from).get(0);
}

template <class T, Space S, int AlignBits>
PLUMB_DEVICE void store(BitPtr<T, S, AlignBits> to, std::type_identity_t<T> value) {
  Fragment<std::remove_const_t<T>, 1> one{};
  one.set(0, value);
  store(to, one);
}

// These only explain the mistake.
template <int Count = 1, class Unopened>
  requires detail::kIsPending<Unopened>
PLUMB_DEVICE auto load(const Unopened& /*from*/) {
  return detail::require_opened<Unopened>();
}
template <class Unopened, class Value>
  requires detail::kIsPending<Unopened>
PLUMB_DEVICE void store(const Unopened& /*to*/, const Value& /*value*/) {
  detail::require_opened<Unopened>();
}
template <int Count, class To, class Unopened>
  requires detail::kIsPending<Unopened>
PLUMB_DEVICE void load_async(To /*to*/, const Unopened& /*from*/) {
  detail::require_opened<Unopened>();
}

/// Asks L2 for the line that holds an element. No value reaches the block, so it may precede the grid wait.
template <class T, int AlignBits>
PLUMB_DEVICE void prefetch(BitPtr<T, Space::global, AlignBits> element) {
  ptx::prefetch_l2(element.address());
}
template <class T>
PLUMB_DEVICE void prefetch(const Early<T>& element) {
  prefetch(detail::GridAccess::unopened(element));
}

/// stmatrix: each word of `values` is this lane's share of one 8x8 matrix, and lane 8 * i + r passes the address of
/// row r of matrix i.
template <bool Transposed = false, class T, int AlignBits, int Count>
PLUMB_DEVICE void store_matrices(BitPtr<T, Space::shared, AlignBits> row, const Fragment<T, Count>& values) {
  detail::checked_access_bytes<128, AlignBits>();
  ptx::stmatrix<Transposed>(row.address(), detail::to_words<Count * bits_of<T> / 8>(values));
}

/// ldmatrix, its reverse. `Count` is the elements that this lane receives.
template <int Count, bool Transposed = false, class T, int AlignBits>
PLUMB_DEVICE Fragment<std::remove_const_t<T>, Count> load_matrices(BitPtr<T, Space::shared, AlignBits> row) {
  detail::checked_access_bytes<128, AlignBits>();
  return detail::from_words<std::remove_const_t<T>, Count>(
      ptx::ldmatrix<Count * bits_of<T> / 8, Transposed>(row.address()));
}

/// cp.async: starts the load of `Count` elements into shared memory. Those from `valid` on become zero, and are not
/// read, although compute-sanitizer reports the whole access if it passes the end of an allocation.
template <int Count, class T, int ToBits, class From, int FromBits>
PLUMB_DEVICE void load_async(BitPtr<T, Space::shared, ToBits> to, BitPtr<From, Space::global, FromBits> from,
                             int valid = Count) {
  constexpr int kBytes = detail::checked_access_bytes<Count * bits_of<T>, detail::gcd(ToBits, FromBits)>();
  static_assert(kBytes >= 4 && std::is_same_v<std::remove_const_t<From>, T>,
                "plumb: cp.async moves 4, 8 or 16 bytes of one element type; use copy_async(), which falls back");
  ptx::cp_async<kBytes>(to.address(), from.address(), valid * bits_of<T> / 8);
}

/// 16 bytes, if `enabled`. Unlike a branch, that lets the copy be scheduled among the instructions around it.
template <class T, int ToBits, int FromBits>
PLUMB_DEVICE void load_async_if(bool enabled, BitPtr<T, Space::shared, ToBits> to,
                                BitPtr<T, Space::global, FromBits> from) {
  detail::checked_access_bytes<128, detail::gcd(ToBits, FromBits)>();
  ptx::cp_async_if(enabled, to.address(), from.address());
}

/// 16 bytes. If they miss L2, it fetches the 256 around them.
template <class T, int ToBits, int FromBits>
PLUMB_DEVICE void load_async_promoted(BitPtr<T, Space::shared, ToBits> to, BitPtr<T, Space::global, FromBits> from) {
  detail::checked_access_bytes<128, detail::gcd(ToBits, FromBits)>();
  ptx::cp_async_promoted(to.address(), from.address());
}

/// The same pointer, but whatever is computed from it stays where it is written. That can save registers.
template <class T, Space S, int AlignBits>
  requires(AlignBits >= 8)
PLUMB_DEVICE BitPtr<T, S, AlignBits> opaque(BitPtr<T, S, AlignBits> pointer) {
  Address<S> address = ptx::opaque(static_cast<std::uint32_t>(pointer.address()));
  if constexpr (S == Space::global) address |= Address<S>{ptx::opaque<std::uint32_t>(pointer.address() >> 32)} << 32;
  return detail::PtrAccess::at<T, S, AlignBits>(address);
}
template <class T>
PLUMB_DEVICE Early<T> opaque(const Early<T>& pointer) {
  return opaque(detail::GridAccess::unopened(pointer));
}

namespace detail {

/// A struct in memory, for records that are read field by field.
template <class T, Space S, int AlignBits>
PLUMB_DEVICE T& object_at(BitPtr<T, S, AlignBits> pointer) {
  checked_access_bytes<8 * (alignof(T) < 16 ? alignof(T) : 16), AlignBits>();
  if constexpr (S == Space::global) {
    return ptx::global_object<T>(pointer.address());
  } else {
    return ptx::shared_object<T>(pointer.address());
  }
}

}  // namespace detail

/// The block's dynamic shared memory. Nothing is assumed about its alignment: bind an Arena to it.
PLUMB_DEVICE Ptr<std::byte, Space::shared> dynamic_shared() {
  return unsafe_assume<std::byte, Space::shared>(ptx::dynamic_shared_address());
}

}  // namespace plumb
