// The SM120 kernel, as the runtime sees it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/gemm/sm120/fragments.hpp"
#include "plumb/core/operand.hpp"
#include "plumb/tile/pending.hpp"
#include "plumb/tile/tensor_map.hpp"
#include "steps/kernels.hpp"

namespace plumb::detail::sm120 {

template <KernelRow Row>
using Element = std::conditional_t<Row.block_scaled(), std::uint8_t, Half>;

/// A step is 128 bytes of each row.
template <class T, int Rows>
using OperandTile = SharedTile<T, Rows, 128 / sizeof(T)>;

/// A chunk of each row's scales, as they lie row by row.
template <int Rows>
using RowScales = SharedTile<std::uint8_t, Rows, kScaleBytes>;

/// The same of 128 rows in the 128x4 layout. Only in words this wide is that one box.
using TiledScales = SharedTile<std::uint64_t, 1, 128 * kScaleBytes / 8, 0>;

/// A whole operand, as [matrices, rows, K]. TMA gives zeros past K, for codes and scales alike.
template <class T, int Rows>
struct Input {
  TensorMap<OperandTile<T, Rows>, 3> codes;
  TensorMap<RowScales<Rows>, 3> row_scales;
  TensorMap<TiledScales, 3> tiled_scales;
  bool shared_codes, shared_scales;  ///< One matrix serves every batch and group.
  bool tiled;                        ///< Which map has the scales, if there are any.
};

/// `Items` is DenseItems or GroupTable. An item's rows in an input count from the `first_row` of its record's scaling.
template <KernelRow Row, class Items>
struct Params {
  Pending<Input<Element<Row>, Row.tile_m>> a;  ///< Both are unused if no item has a step.
  Pending<Input<Element<Row>, Row.tile_n>> b;
  Pending<Items> items;
  Pending<Output> partials;  ///< Of a split K.
  DType type_a, type_b;
  Format format;
  bool release_early;
};

}  // namespace plumb::detail::sm120
