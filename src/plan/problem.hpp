#pragma once

#include <cstdint>

#include "plan/scaling.hpp"
#include "plumb/core/operand.hpp"

namespace plumb::detail {

struct Options {
  int sm_limit = 0;
  bool pdl = true;
  bool batch_invariant = false;
  bool tf32 = false;

  bool operator==(const Options&) const = default;
};

/// A product that has passed validation. A dimension of extent 1 has stride 0, and C is absent if beta is a host zero.
struct Problem {
  std::int64_t batch = 1, m = 0, n = 0, k = 0;
  Operand a;  // [batch, m, k]
  Operand b;  // [batch, k, n]
  Output output;
  Options options;
  int device = PLUMB_HOST;
  Scaling a_scaling, b_scaling;

  [[nodiscard]] constexpr bool quantized() const { return a_scaling.present() || b_scaling.present(); }
  [[nodiscard]] constexpr bool empty() const { return batch == 0 || m == 0 || n == 0; }

  /// The same product, as D^T = B^T A^T.
  [[nodiscard]] constexpr Problem transposed() const {
    return {batch, n, m, k, b.transposed(), a.transposed(), output.transposed(), options, device, b_scaling, a_scaling};
  }

  /// The part that starts at this index of each dimension. Scales do not follow `depth`.
  [[nodiscard]] constexpr Problem from(std::int64_t matrix, std::int64_t row, std::int64_t col,
                                       std::int64_t depth = 0) const {
    Problem part = *this;
    part.batch -= matrix;
    part.m -= row;
    part.n -= col;
    part.k -= depth;
    part.a.address = a.address_of(matrix, row, depth);
    part.b.address = b.address_of(matrix, depth, col);
    part.output.d.address = output.d.address_of(matrix, row, col);
    part.output.c.address = output.c.address_of(matrix, row, col);
    part.output.bias.address = output.bias.address_of(matrix, row, col);
    part.a_scaling = a_scaling.from(matrix, row);
    part.b_scaling = b_scaling.from(matrix, col);
    return part;
  }
};

}  // namespace plumb::detail
