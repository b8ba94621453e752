// What the SM100 kernel for two FP4 or two MXFP8 operands is told about them.
#pragma once

#include <cstdint>

#include "kernels/gemm/tiled_scales.hpp"
#include "plumb/gemm/feed.hpp"
#include "problem/scaling.hpp"

namespace plumb::detail::sm100 {

/// A step's scales, for 128 rows: 16 bytes of each, the least that TMA moves. MXFP4's serve two steps, and MXFP8's
/// four.
using ScaleBand = SharedTile<Byte, 128, 16, 0>;

/// A whole operand, as [matrices, rows, bytes]. TMA gives zeros past K, for codes and scales alike.
struct BlockScaledInput {
  Pending<FeedMapOf<Byte>> codes;
  Pending<TensorMap<ScaleBand, 3>> row_scales;
  Pending<TensorMap<TiledScales, 3>> tiled_scales;
  int codes_batch_mask, scales_batch_mask;
  bool tiled;  ///< Which map has the scales. A group's tiles of B may straddle those of the layout, so never there.
};

struct BlockScaledInputs {
  BlockScaledInput inputs[2];
  Pending<Scaling> scalings[2];  ///< Each group has its own instead.
  Format format;
  DType types[2];
  Eviction evict_a;
};

}  // namespace plumb::detail::sm100
