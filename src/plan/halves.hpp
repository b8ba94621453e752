// An FP4 operand may have a global scale for each half of its rows. Kernels know only one, so they take a half at a
// time.
#pragma once

#include <cstdint>

#include "problem/scaling.hpp"

namespace plumb::detail {

constexpr bool has_halves(const Scaling& scaling) { return scaling.global.row_stride != 0; }

/// `rows` is the number in one half.
constexpr Scaling half_of(const Scaling& whole, int half, std::int64_t rows) {
  Scaling part = whole;
  part.scales.address = whole.address_of(0, half * rows, 0);
  part.global.address = whole.global.address_of(0, half, 0);
  part.global.row_stride = 0;
  return part;
}

}  // namespace plumb::detail
