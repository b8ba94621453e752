// The SM120 kernel for two FP4 operands, as the runtime sees it.
#pragma once

#include <cstdint>

#include "kernels/gemm/sm120/fragments.hpp"
#include "plumb/tile/pending.hpp"
#include "plumb/tile/tensor_map.hpp"
#include "steps/group_tiling.hpp"

namespace plumb::detail::fp4 {

using Code = std::uint8_t;  ///< Two values.
using CodeTile = SharedTile<Code, kGroupTileM, kStepK / 2>;
using ScaleTile = SharedTile<std::uint8_t, kGroupTileM, kScaleBytes>;
static_assert(kPortableGroupTileN == kGroupTileM, "one type of tile serves both operands");

/// A whole operand, as [matrices, rows, bytes]. TMA gives zeros past K, for codes and scales alike.
struct Input {
  TensorMap<CodeTile, 3> codes;
  TensorMap<ScaleTile, 3> scales;
  bool shared_codes, shared_scales;  ///< One matrix serves every batch and group.
};

/// `Items` is DenseItems or GroupTable. An item's rows in an input count from the `first_row` of its record's scaling.
template <class Items>
struct PairParams {
  Pending<Input> inputs[2];  ///< Unused if no item has a step.
  Pending<Items> items;
  int block;  ///< The values of K that share a scale.
  bool release_early;
};

}  // namespace plumb::detail::fp4
