#pragma once

#include <cstdint>
#include <span>

#include "plumb/plumb.hpp"

namespace plumb::cli {

struct Verdict {
  std::int64_t elements = 0;
  std::int64_t checked = 0;  // Fewer than `elements` if the check was sampled.
  std::int64_t wrong = 0;    // Further from FP64 than rounding explains.
  double error = 0;          // The largest difference from FP64, as a share of the largest value.
};

/// Compares each D with FP64. The operands are in host memory, and C is not D. With `fp8` they stand for FP8 ones.
Verdict verify(std::span<const Matmul> products, bool fp8 = false);
inline Verdict verify(const Matmul& product) { return verify({&product, 1}); }

}  // namespace plumb::cli
