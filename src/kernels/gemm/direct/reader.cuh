#pragma once

#include <cstdint>
#include <type_traits>

#include "plumb/gemm/finish.cuh"
#include "steps/direct.hpp"

namespace plumb::detail::direct {

/// Reads `Extent` rows of an input, four values of K at a time. What lies outside the input is zero.
template <class T, int Extent, Access Way>
class Reader {
  static constexpr int kLoads = loads_of(Way, Extent);
  static constexpr int kWidth = Way == Access::one ? 1 : 4;

 public:
  /// As it arrives. It is converted later, so that the loads of several steps can be in flight.
  struct Step {
    Fragment<T, kWidth> loads[kLoads];

    template <DType Type>
    [[nodiscard]] PLUMB_DEVICE float at(int row, int k) const {
      const int index = Way == Access::four_across_k ? 4 * k + row : 4 * row + k;
      const T value = loads[index / kWidth].get(index % kWidth);
      if constexpr (Type == DType::f32) {
        return value;
      } else {
        return Type == DType::bf16 ? ptx::unpack_bf16(value) : ptx::unpack_f16(value);
      }
    }
  };

  PLUMB_DEVICE Reader(const Input<T>& input, int batch, Multiple<Extent> row, int rows, Multiple<4> k)
      : input_(input), rows_(rows) {
    if constexpr (Way == Access::four_along_k) from_ = input.quads.at(batch, row.value(), k);
    if constexpr (Way == Access::four_across_k) from_ = input.quads.at(batch, k.value(), row);
    if constexpr (Way == Access::one) from_ = input.at(batch, row.value(), k.value());
  }

  /// `k_left` values of K remain from here. It then moves on by `distance`.
  PLUMB_DEVICE Step request(int k_left, Multiple<4> distance) {
    Step step = {};
    auto line = from_;
#pragma unroll
    for (int i = 0; i < (Way == Access::four_across_k ? 4 : Extent); ++i) {
      if constexpr (Way == Access::one) {
        auto value = line;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          if (i < rows_ && k < k_left) step.loads[4 * i + k] = load<1>(value);
          value = opaque(value + input_.k_stride);  // Or sixteen offsets are kept in registers.
        }
        line = opaque(line + input_.row_stride);
      } else {
        if (Way == Access::four_along_k ? i < rows_ && k_left > 0 : i < k_left) step.loads[i] = load<4>(line);
        line = line + input_.quads.row_stride;
      }
    }
    if constexpr (Way == Access::four_along_k) from_ = from_ + distance;
    if constexpr (Way == Access::four_across_k) from_ = from_ + distance * input_.quads.row_stride;
    if constexpr (Way == Access::one) from_ = from_ + distance * input_.k_stride;
    return step;
  }

 private:
  const Input<T>& input_;
  int rows_;
  Ptr<T, Space::global, kWidth * sizeof(T)> from_;
};

/// Calls `body.operator()<Access>()` with the run-time value as a constant.
template <int Extent, class Body>
PLUMB_DEVICE void with_access(Access access, Body body) {
  if (access == Access::four_along_k) return body.template operator()<Access::four_along_k>();
  if constexpr (Extent == 4) {
    if (access == Access::four_across_k) return body.template operator()<Access::four_across_k>();
  }
  body.template operator()<Access::one>();
}

}  // namespace plumb::detail::direct
