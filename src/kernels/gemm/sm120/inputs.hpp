// The SM120 kernel, as the runtime sees it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/gemm/sm120/fragments.hpp"
#include "kernels/gemm/tiled_scales.hpp"
#include "plumb/core/operand.hpp"
#include "plumb/tile/pending.hpp"
#include "plumb/tile/tensor_map.hpp"
#include "steps/kernels.hpp"

namespace plumb::detail::sm120 {

template <KernelRow Row>
using Element = std::conditional_t<Row.loop == Loop::sm120, Half, std::uint8_t>;

/// A step is 128 bytes of each row, or half that of 4-bit weights beside FP8.
template <class T, int Rows, int Bytes = 128>
using OperandTile = SharedTile<T, Rows, Bytes / sizeof(T)>;

template <KernelRow Row>
inline constexpr bool kDecodes = Row.loop == Loop::sm120_mxfp4_fp8;
template <KernelRow Row>
inline constexpr int kStepBytesOfA = kDecodes<Row> ? 64 : 128;

/// A step of 64 rows of a 16-bit operand whose lines run across K.
using Strip = SharedTile<Half, 64, 64>;

/// A chunk of each row's scales, as they lie row by row.
template <int Rows>
using RowScales = SharedTile<std::uint8_t, Rows, kScaleBytes>;

/// A whole operand, as [matrices, rows, K]. TMA gives zeros past K, for codes and scales alike.
template <class T, int Rows, int Bytes = 128>
struct Input {
  TensorMap<OperandTile<T, Rows, Bytes>, 3> codes;
  TensorMap<Strip, 3> strips;  ///< As [matrices, K, rows].
  TensorMap<RowScales<Rows>, 3> row_scales;
  TensorMap<TiledScales, 3> tiled_scales;
  bool shared_codes, shared_scales;  ///< One matrix serves every batch and group.
  Major major;                       ///< Which of the first two maps has the codes.
  bool tiled;                        ///< Which of the others has the block scales, if there are any.
};

/// `Items` is DenseItems or GroupTable. An item's rows in B count from its record's `begin`.
template <KernelRow Row, class Items>
struct Params {
  Pending<Input<Element<Row>, Row.tile_m, kStepBytesOfA<Row>>> a;  ///< Both are unused if no item has a step.
  Pending<Input<Element<Row>, Row.tile_n>> b;
  Pending<Items> items;
  Pending<Output> partials;  ///< Of a split K.
  DType type_a, type_b;
  Format format;
  bool scales_change;  ///< Along K.
  bool release_early;
};

}  // namespace plumb::detail::sm120
