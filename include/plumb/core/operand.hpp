// Operands whose element type and alignment are known only at run time, as the C interface delivers them.
#pragma once

#include <cstdint>

#include "plumb/core/format.hpp"
#include "plumb/core/macros.hpp"

namespace plumb {

/// SiLU and the tanh form of GELU are both x * sigmoid(linear * x + cubic * x^3). SiLU's cubic factor is too small to
/// change a result, but it is not zero, which would turn an infinite x into NaN.
inline constexpr float kSiluCubic = 0x1p-126F;

/// Which of an operand's dimensions is contiguous.
enum class Major : std::uint8_t { k, mn };

namespace detail {

using Half = std::uint16_t;  // BF16 or FP16: only the tensor cores and the conversions tell them apart.
using Byte = std::uint8_t;

/// A batch of matrices, without its extents. Strides count elements; a broadcast dimension has stride 0.
struct Operand {
  static constexpr bool kAllMemoryIsPending = false;

  std::uintptr_t address = 0;
  std::int64_t batch_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t col_stride = 0;
  DType type = DType::none;

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool present() const { return type != DType::none; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr std::uintptr_t address_of(std::int64_t batch, std::int64_t row,
                                                                      std::int64_t col) const {
    return address + (batch * batch_stride + row * row_stride + col * col_stride) * size_of(type);
  }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Operand transposed() const {
    return {address, batch_stride, col_stride, row_stride, type};
  }
  /// The one matrix that starts at this element.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Operand from(std::int64_t batch, std::int64_t row, std::int64_t col) const {
    return {address_of(batch, row, col), 0, row_stride, col_stride, type};
  }
};

/// `value`, unless `type` says that an element lies at `address`.
struct Scalar {
  static constexpr bool kAllMemoryIsPending = false;

  std::uintptr_t address = 0;
  float value = 0;
  DType type = DType::none;
};

/// What becomes of a finished sum: d = activation(alpha * sum + bias + beta * c).
struct Output {
  Operand d, c, bias;
  Scalar alpha{.value = 1};
  Scalar beta;
  Activation activation = Activation::none;

  /// Whether sums are only rounded.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool bare() const {
    return !c.present() && !bias.present() && alpha.type == DType::none && alpha.value == 1 &&
           activation == Activation::none;
  }

  /// Whether sums are only rounded, into contiguous rows of 16 bits. Kernels take a short way for this.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool plain() const {
    return d.type != DType::f32 && d.col_stride == 1 && bare();
  }

  [[nodiscard]] constexpr Output transposed() const {
    return {d.transposed(), c.transposed(), bias.transposed(), alpha, beta, activation};
  }
};

}  // namespace detail
}  // namespace plumb
