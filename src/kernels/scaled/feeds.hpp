// What the Hopper kernels for quantised operands are told about them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plan/catalog.hpp"
#include "plan/gate.hpp"
#include "plan/scaling.hpp"
#include "plumb/gemm/feed.hpp"

namespace plumb::detail {

using Byte = std::uint8_t;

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
