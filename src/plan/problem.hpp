#pragma once

#include <cstdint>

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

  [[nodiscard]] bool empty() const { return batch == 0 || m == 0 || n == 0; }

  /// The same product, as D^T = B^T A^T.
  [[nodiscard]] Problem transposed() const {
    return {batch, n, m, k, b.transposed(), a.transposed(), output.transposed(), options, device};
  }
};

}  // namespace plumb::detail
