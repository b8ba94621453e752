// Pointers whose address space and alignment are part of their type. The only pointer casts outside ptx/ are here.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "plumb/core/element.hpp"
#include "plumb/core/multiple.hpp"

namespace plumb {

enum class Space : std::uint8_t { global, shared };

template <Space S>
using Address = std::conditional_t<S == Space::shared, std::uint32_t, std::uint64_t>;

template <class T, Space S, int AlignBits>
class BitPtr;

namespace detail {

struct PtrAccess {
  template <class T, Space S, int AlignBits>
  PLUMB_HOST_DEVICE static constexpr BitPtr<T, S, AlignBits> at(Address<S> address) {
    BitPtr<T, S, AlignBits> result;
    result.position_ = address * BitPtr<T, S, AlignBits>::kStepsPerByte;
    return result;
  }
};

template <class T>
inline constexpr int kElementAlign = bits_of<T> < 8 ? 1 : static_cast<int>(alignof(T));

}  // namespace detail

/// A pointer whose alignment is counted in bits, so that it can stand between the 4-bit halves of a byte.
template <class T, Space S, int AlignBits>
class BitPtr {
  static_assert(AlignBits > 0 && (AlignBits & (AlignBits - 1)) == 0, "plumb: an alignment must be a power of two");

 public:
  using Element = T;
  static constexpr Space kSpace = S;
  static constexpr int kAlignBits = AlignBits;

  BitPtr() = default;

  /// Forgetting alignment, or adding const, is implicit.
  template <class U, int Bits>
    requires(Bits >= AlignBits && (std::is_same_v<T, U> || std::is_same_v<T, const U>))
  PLUMB_HOST_DEVICE constexpr BitPtr(BitPtr<U, S, Bits> other)  // NOLINT(*-explicit-constructor)
      : position_(other.position_) {}

  /// The result keeps as much alignment as the offset's type proves.
  template <Integer Offset>
  PLUMB_HOST_DEVICE constexpr auto operator+(Offset elements) const {
    BitPtr<T, S, detail::gcd(AlignBits, factor_of<Offset> * bits_of<T>)> result;
    result.position_ = position_ + static_cast<Address<S>>(value_of(elements)) * kStepsPerElement;
    return result;
  }

  /// Flips bits of the address, as a swizzle does. The mask counts elements, and limits the alignment as an offset
  /// would.
  template <Integer Mask>
  PLUMB_HOST_DEVICE constexpr auto operator^(Mask elements) const {
    decltype(*this + elements) result;
    result.position_ = position_ ^ static_cast<Address<S>>(value_of(elements)) * kStepsPerElement;
    return result;
  }

  /// The same bytes, seen as another element type.
  template <class U>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr BitPtr<U, S, AlignBits> as() const {
    static_assert(
        AlignBits >= 8 * detail::kElementAlign<U>,
        "plumb: this pointer is not proven to be aligned for the new element type; check it with aligned<N>()");
    return detail::PtrAccess::at<U, S, AlignBits>(address());
  }

  /// This pointer with a greater alignment, if it has it.
  template <int Bytes>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr std::optional<BitPtr<T, S, 8 * Bytes>> aligned() const {
    if (position_ % (Bytes * kStepsPerByte) != 0) return std::nullopt;
    return detail::PtrAccess::at<T, S, 8 * Bytes>(address());
  }

  /// The start of the `Bytes`-wide block that holds this element.
  template <int Bytes>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr BitPtr<T, S, 8 * Bytes> align_down() const {
    return detail::PtrAccess::at<T, S, 8 * Bytes>(address() & ~Address<S>{Bytes - 1});
  }

  /// The first multiple of `Bytes` at or after this element.
  template <int Bytes>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr BitPtr<T, S, 8 * Bytes> align_up() const {
    const Address<S> next_byte = (position_ + kStepsPerByte - 1) / kStepsPerByte;
    return detail::PtrAccess::at<T, S, 8 * Bytes>((next_byte + Bytes - 1) & ~Address<S>{Bytes - 1});
  }

  /// How many elements this pointer lies past a multiple of `Bytes`.
  template <int Bytes>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int phase() const {
    return static_cast<int>(position_ % (Bytes * kStepsPerByte) / kStepsPerElement);
  }

  /// The byte that holds the element.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Address<S> address() const { return position_ / kStepsPerByte; }

 private:
  template <class, Space, int>
  friend class BitPtr;
  friend detail::PtrAccess;

  // A position counts bytes, or elements where those are smaller.
  static constexpr Address<S> kStepsPerByte = bits_of<T> < 8 ? 8 / bits_of<T> : 1;
  static constexpr Address<S> kStepsPerElement = bits_of<T> < 8 ? 1 : bits_of<T> / 8;

  Address<S> position_ = 0;
};

/// A pointer into space `S` that is a multiple of `Align` bytes.
template <class T, Space S, int Align = detail::kElementAlign<T>>
using Ptr = BitPtr<T, S, 8 * Align>;

/// A device pointer with the alignment that C++ already promises for its type. `aligned<N>()` checks for more.
template <class T>
PLUMB_HOST_DEVICE Ptr<T, Space::global> global_ptr(T* pointer) {
  return detail::PtrAccess::at<T, Space::global, 8 * detail::kElementAlign<T>>(
      reinterpret_cast<std::uintptr_t>(pointer));  // NOLINT(*-reinterpret-cast)
}

/// For calls that take a plain device pointer.
template <class T, int AlignBits>
PLUMB_HOST_DEVICE T* raw_pointer(BitPtr<T, Space::global, AlignBits> pointer) {
  return reinterpret_cast<T*>(pointer.address());  // NOLINT(*-reinterpret-cast, *-no-int-to-ptr)
}

/// The one way to claim an alignment without a check. Search for it when something faults.
template <class T, Space S, int Align = detail::kElementAlign<T>>
PLUMB_HOST_DEVICE constexpr Ptr<T, S, Align> unsafe_assume(Address<S> address) {
  return detail::PtrAccess::at<T, S, 8 * Align>(address);
}

}  // namespace plumb
