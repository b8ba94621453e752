#pragma once

#include <cstdint>

#include "plumb/core/operand.hpp"
#include "plumb/tile/access.cuh"
#include "problem/scale_product.hpp"

namespace plumb::detail {

/// The scale of one whole FP4 matrix of a batch; 1 if there is none.
PLUMB_DEVICE float read_global_scale(const Operand& global, std::int64_t batch) {
  if (!global.present()) return 1;
  return load(unsafe_assume<float, Space::global>(global.address) + batch * global.batch_stride);
}

}  // namespace plumb::detail
