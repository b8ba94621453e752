// What follows from the formats of a product's two operands together.
#pragma once

#include "plan/problem.hpp"

namespace plumb::detail {

constexpr bool is_fp4_pair(const Problem& problem) {
  return is_fp4(problem.a_scaling.format) && is_fp4(problem.b_scaling.format);
}

/// The format into which a call quantises a 16-bit operand beside an FP8 one.
constexpr Format format_beside(Format fp8) { return fp8 <= Format::fp8_row ? Format::fp8_row : Format::fp8_1x128; }

}  // namespace plumb::detail
