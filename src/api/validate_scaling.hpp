// Checks a quantised operand, seen as [batch, rows, K]. Each function throws an Error that names the cause.
#pragma once

#include <cstdint>

#include "api/regions.hpp"
#include "problem/scaling.hpp"

namespace plumb::detail {

/// What messages call the parts of an operand.
struct OperandNames {
  const char *codes, *scaling, *scales, *global, *zero_points;
};
inline constexpr OperandNames kNamesOfA{"a", "a_scaling", "a_scaling.scales", "a_scaling.global_scale",
                                        "a_zero_points"};
inline constexpr OperandNames kNamesOfB{"b", "b_scaling", "b_scaling.scales", "b_scaling.global_scale",
                                        "b_zero_points"};

/// Checks that the format, the layout and the type of the codes go together.
Format checked_format(const OperandNames& names, const plumb_matrix& codes, const plumb_scaling& scaling);

/// Checks the scales of an operand that has passed checked_format() and has no negative extent.
Scaling to_scaling(const OperandNames& names, const plumb_matrix& codes, const plumb_scaling& scaling,
                   const plumb_matrix& zero_points, std::int64_t k_groups = kUnsplit);

/// 4-bit codes with their columns counted in bytes, and any other matrix as it is.
inline plumb_matrix as_bytes(plumb_matrix codes) {
  if (codes.dtype == PLUMB_E2M1 || codes.dtype == PLUMB_U4) codes.cols /= 2;
  return codes;
}

/// The scales as memory holds them. In the 128x4 layout a row of this is the tiles of 128 rows, padding and all.
plumb_matrix stored_scales(const plumb_scaling& scaling);

inline Region scales_region(const OperandNames& names, const plumb_scaling& given, const Scaling& scaling) {
  return scaling.present() ? region(names.scales, stored_scales(given), scaling.scales) : Region{};
}

}  // namespace plumb::detail
