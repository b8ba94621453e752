// The checks that turn an Operand, of which nothing is known, into pointers whose types prove an alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "plumb/core/operand.hpp"
#include "plumb/core/ptr.hpp"

namespace plumb::detail {

/// A batch of matrices whose rows are contiguous, and start on multiples of `Align` bytes.
template <class T, int Align = 16>
struct AlignedRows {
  using Stride = Multiple<Align / sizeof(T), std::int64_t>;

  Ptr<T, Space::global, Align> first;
  Stride batch_stride, row_stride;

  /// For Early.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Stride layout() const { return row_stride; }

  template <Integer Col = Constant<0>>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto at(std::int64_t batch, std::int64_t row, Col col = {}) const {
    return first + (batch * batch_stride + row * row_stride + col);
  }
};

/// `T` is as wide as the operand's elements, or std::byte for any.
template <class T, int Align = 16>
PLUMB_HOST_DEVICE constexpr std::optional<AlignedRows<T, Align>> aligned_rows(const Operand& x) {
  const int units = std::is_same_v<T, std::byte> ? size_of(x.type) : 1;
  const auto first = unsafe_assume<T, Space::global>(x.address).template aligned<Align>();
  const auto batch_stride = as_multiple<Align / sizeof(T)>(x.batch_stride * units);
  const auto row_stride = as_multiple<Align / sizeof(T)>(x.row_stride * units);
  if (x.col_stride != 1 || !first || !batch_stride || !row_stride) return std::nullopt;
  return AlignedRows<T, Align>{*first, *batch_stride, *row_stride};
}

/// Points to BF16, FP16 or FP32, whichever is known at run time, at a multiple of `Width` elements.
template <int Width>
class FloatPtr {
 public:
  FloatPtr() = default;
  PLUMB_HOST_DEVICE constexpr FloatPtr(DType type, std::uintptr_t address)
    requires(Width == 1)
      : address_(address), type_(type) {}

  template <int Wider>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr std::optional<FloatPtr<Wider>> aligned() const {
    if ((address_ & (Wider * element_bytes() - 1)) != 0) return std::nullopt;
    return moved<Wider>(0);
  }

  template <Integer Offset>
  PLUMB_HOST_DEVICE constexpr auto operator+(Offset elements) const {
    return moved<gcd(Width, factor_of<Offset>)>(value_of(elements));
  }

  /// Calls `body(type, pointer)` with a pointer to float or to Half.
  template <class Body>
  PLUMB_HOST_DEVICE constexpr auto visit(Body body) const {
    if (type_ == DType::f32) return body(DType::f32, unsafe_assume<float, Space::global, 4 * Width>(address_));
    return body(type_, unsafe_assume<Half, Space::global, 2 * Width>(address_));
  }

 private:
  template <int>
  friend class FloatPtr;

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int element_bytes() const { return type_ == DType::f32 ? 4 : 2; }

  template <int Other>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr FloatPtr<Other> moved(std::int64_t elements) const {
    FloatPtr<Other> result;
    result.address_ = address_ + elements * element_bytes();
    result.type_ = type_;
    return result;
  }

  std::uintptr_t address_ = 0;
  DType type_ = DType::none;
};

PLUMB_HOST_DEVICE constexpr FloatPtr<1> element_of(const Operand& x, std::int64_t batch, std::int64_t row,
                                                   std::int64_t col) {
  return FloatPtr<1>(x.type, x.address) + (batch * x.batch_stride + row * x.row_stride + col * x.col_stride);
}

}  // namespace plumb::detail
