// What the Hopper kernels for quantised operands are told about them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plan/catalog.hpp"
#include "plan/scaling.hpp"
#include "plumb/gemm/feed.hpp"

namespace plumb::detail {

using Byte = std::uint8_t;

/// Which rows of A a tile holds, in bands of 32. Under a gate each warpgroup takes a band from either half of A.
struct RowBands {
  static constexpr int kRows = 32;
  int up_gap = 0;  ///< The rows in one half; 0 if the tile's rows are consecutive.

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int row(int tile_start, int band) const {
    return up_gap == 0 ? tile_start + kRows * band : (tile_start >> 1) + (band & 1) * up_gap + (band >> 1) * kRows;
  }

  /// The last row that a tile which ends at `tile_end` uses.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int last_row(int tile_end) const {
    return (up_gap == 0 ? tile_end : up_gap + (tile_end >> 1)) - 1;
  }
};

struct Fp8Feeds {
  FeedOf<Byte> a, b;
  Pending<Scaling> scalings[2];
  ClusterShape cluster;
  DType types[2];
  Promotion promotion;
  int warm_steps;
};

/// An FP4 operand, of which a stage holds `StepK` values of each row, and the 16 bytes that have their scales.
template <int StepK>
struct Fp4Weights {
  using Codes = SharedTile<Byte, 256, StepK / 2>;
  using Scales = SharedTile<Byte, 256, 16, 0>;
  static constexpr int kRowBytes = StepK / 2 + 16;

  Pending<TensorMap<Codes, 3>> codes;
  Pending<TensorMap<Scales, 3>> scales;
  Multiple<8> box_rows;
  int codes_batch_mask, scales_batch_mask;
  Eviction eviction;
  Format format;
};

template <int StepK>
struct Fp4Feeds {
  Fp4Weights<StepK> a;
  Feed b;
  Pending<Scaling> scalings[2];
  ClusterShape cluster;
  DType type;
  int warm_steps;
};

static_assert(offsetof(Fp8Feeds, b) % 64 == 0 && offsetof(Fp4Feeds<64>, b) % 64 == 0 &&
              offsetof(Fp4Weights<64>, scales) % 64 == 0);

}  // namespace plumb::detail
