// What the SM100 kernel for two FP4 operands is told about them.
#pragma once

#include <cstdint>

#include "plumb/gemm/feed.hpp"
#include "problem/scaling.hpp"

namespace plumb::detail::sm100 {

/// A step's scales, for 128 rows. They are 16 bytes of each, the least that TMA moves, which for MXFP4 serve two steps.
using ScaleBand = SharedTile<Byte, 128, 16, 0>;

/// A whole operand, as [matrices, rows, bytes]. TMA gives zeros past K, for codes and scales alike.
struct Fp4Input {
  Pending<FeedMapOf<Byte>> codes;
  Pending<TensorMap<ScaleBand, 3>> scales;
  int codes_batch_mask, scales_batch_mask;
};

struct Fp4Inputs {
  Fp4Input inputs[2];
  Pending<Scaling> scalings[2];  ///< Each group has its own instead.
  Format format;
  Eviction evict_a;
};

}  // namespace plumb::detail::sm100
