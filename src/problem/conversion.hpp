#pragma once

#include <cstdint>

#include "problem/offsets.hpp"
#include "problem/problem.hpp"

namespace plumb::detail {

enum class Rounding : std::uint8_t { ceil = PLUMB_ROUND_CEIL, floor = PLUMB_ROUND_FLOOR, even = PLUMB_ROUND_EVEN };

/// INT4 is quantised to the codes that are at most this far from its zero point.
inline constexpr float kLargestInt4 = 7;

/// The largest scale of this type whose product with that is finite in it.
constexpr float largest_int4_scale(DType type) { return type == DType::f16 ? 9352 : 0x1.22p125F; }

/// A quantisation or its reverse that has passed validation. A dimension of extent 1 has stride 0.
struct Conversion {
  std::int64_t batch = 1, rows = 0, k = 0;
  Operand values, codes;
  Scaling scaling;
  Offsets offsets;
  Rounding rounding = Rounding::ceil;
  bool given_global = false;
  Options options;
  int device = PLUMB_HOST;
  bool to_values = false;      ///< It dequantises.
  bool coarse_global = false;  ///< The values get only the global scale's coarse_part().

  [[nodiscard]] constexpr bool empty() const { return batch == 0 || rows == 0 || k == 0; }
};

/// Quantisations of some values and of their transpose.
struct BothForms {
  Conversion straight, transposed;
  Options options;
  int device = PLUMB_HOST;
};

}  // namespace plumb::detail
