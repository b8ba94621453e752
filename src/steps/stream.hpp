// The steps of the streaming kernel: weights as stored, by so few rows that only the weights' bytes count.
// A warp keeps one slice of K of the activations in registers, and multiplies that slice of one tile of weights in
// each round. A block's warps cover a tile's slices, and several tiles if K is short. Where gates and ups are
// halves, a tile has eight rows of each.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plumb/core/arena.hpp"
#include "plumb/core/divisor.hpp"
#include "problem/groups.hpp"
#include "steps/kernels.hpp"
#include "steps/moe.hpp"
#include "steps/word_rows.hpp"

namespace plumb::detail::stream {

constexpr int kernel_for(Format format) {
  const Loop packed = format == Format::int4 ? Loop::int4_stream : Loop::fp4_stream;
  const Loop loop = is_4_bit(format) ? packed : (is_fp8(format) ? Loop::fp8_stream : Loop::half_stream);
  return find_kernel([&](const KernelRow& row) { return row.loop == loop; });
}

/// Hopper has another for one matrix of 4 bits.
constexpr int dense_kernel_for(Format format) {
  const Loop loop = format == Format::int4 ? Loop::int4_dense_stream : Loop::fp4_dense_stream;
  return find_kernel([&](const KernelRow& row) { return row.loop == loop; });
}

inline constexpr int kKernel = kernel_for(Format::nvfp4);  ///< The others have the same tile of weights.
inline constexpr int kWarps = 16;
inline constexpr int kThreads = 32 * kWarps;
inline constexpr int kTileRows = kKernels[kKernel].tile_m;  ///< Of weights.
/// Of activations. A product or a group of more rows reads its weights once for each band.
constexpr int band_rows(Format format) { return kKernels[kernel_for(format)].tile_n; }
inline constexpr int kBandRows = band_rows(Format::nvfp4);  ///< The most.
inline constexpr int kSliceK = kKernels[kKernel].tile_k;
inline constexpr int kMostGroups = kThreads;

/// In a group, for this kernel to beat the others. Uneven groups would read wider weights too often.
constexpr int most_mean_rows(Format format) { return is_4_bit(format) ? 10 : (is_fp8(format) ? 4 : 6); }
inline constexpr int kMostMeanRows = most_mean_rows(Format::nvfp4);
inline constexpr int kMostBands = kMostGroups + kMostGroups * kMostMeanRows / kBandRows;
inline constexpr int kMostDenseRows = 256;  ///< Beside 4-bit weights, if those are small enough.
inline constexpr int kMostSlots = 128;      ///< Of a layer, for the kernel to sort them itself.

constexpr int weight_bits(Format format) { return is_4_bit(format) ? 4 : (format == Format::none ? 16 : 8); }
constexpr int code_bytes(Format format) { return kTileRows * kSliceK * weight_bits(format) / 8; }

inline constexpr int kCodeBytes = code_bytes(Format::nvfp4);
inline constexpr int kScaleBytes = 16, kZeroPointBytes = 8;  ///< The room for those of a row's slice.
inline constexpr int kHalfSumBytes = kTileRows * 8 * 4;      ///< A warp's sums for eight rows of a band.

/// Rounds of weights on their way. More would only delay the activations.
constexpr int stages_of(Format format) { return kKernels[kernel_for(format)].stages; }

inline constexpr int kFewestHeldRounds = 1, kMostHeldRounds = 7;

/// A warp's codes, scales and zero points for one round.
constexpr int slot_bytes(Format format) {
  if (!is_4_bit(format)) return code_bytes(format) + (is_fp8(format) ? 32 * int{sizeof(float)} : 0);
  return kCodeBytes + kTileRows * (kScaleBytes + (format == Format::int4 ? kZeroPointBytes : 0));
}

struct SharedPlan {
  static constexpr int kTableBytes = 4096;

  Arena<128> arena;
  Slot<std::byte, 128> table;
  Slot<float, 128> maxima;  ///< Each warp's of each row, for FP8.
  Slot<std::byte, 128> ring, held;

  /// The block adds its warps' sums after `held_rounds` rounds of a full band.
  constexpr SharedPlan(Format format, int held_rounds)
      : table(arena.add<std::byte, 128>(kTableBytes)),
        maxima(arena.add<float, 128>(is_fp8(format) ? band_rows(format) * kWarps : 0)),
        ring(arena.add<std::byte, 128>(stages_of(format) * kWarps * slot_bytes(format))),
        held(arena.add<std::byte, 128>(held_rounds * kWarps * 2 * kHalfSumBytes)) {}

  [[nodiscard]] constexpr std::size_t bytes() const { return arena.bytes(); }
};

/// In the dense kernel each warp has shared memory of its own: a ring of slots, and then the sums that it holds. At
/// first its activations pass through the last slot and that room.
struct WarpMemory {
  static constexpr int kStages = kKernels[dense_kernel_for(Format::nvfp4)].stages;
  static constexpr int kHeldBytes = kMostHeldRounds * 2 * kHalfSumBytes;

  int staged, held, bytes;

  constexpr explicit WarpMemory(Format format)
      : staged((kStages - 1) * slot_bytes(format)), held(kStages * slot_bytes(format)), bytes(held + kHeldBytes) {}
};

struct DenseSharedPlan {
  Arena<128> arena;
  Slot<std::byte, 128> warps;

  constexpr explicit DenseSharedPlan(Format format)
      : warps(arena.add<std::byte, 128>(kWarps * WarpMemory(format).bytes)) {}

  [[nodiscard]] constexpr std::size_t bytes() const { return arena.bytes(); }
};

/// FP4's scales are copied as aligned words, four for a row's slice. That leaves MXFP4's rows room to start anywhere.
struct ScaleRows {
  Ptr<Byte, Space::global, 4> first;
  Multiple<4, std::int64_t> batch_stride;
  std::int64_t row_stride = 0;

  [[nodiscard]] constexpr auto at(int batch, int row, int block = 0) const {
    return first + (batch * batch_stride + row * row_stride + block);
  }

  /// The aligned word in which a row starts.
  [[nodiscard]] constexpr auto word_of(int batch, int row) const {
    return first + (batch * batch_stride + (row * row_stride >> 2) * Constant<4>{});
  }
};

/// Scales or zero points as the dense kernel wants them: each row is whole words.
struct WholeWords {
  Ptr<Byte, Space::global, 4> first;
  Multiple<4> row_stride;
  Multiple<4, std::int64_t> per_round;

  [[nodiscard]] constexpr auto at(int row, int word) const {
    return first + (std::int64_t{row} * row_stride + word * Constant<4>{});
  }
};

/// What the kernel reads and writes. Inputs are [group, row, K], and the output [group, row of weights, row of
/// activations].
struct Operands {
  AlignedRows<Byte> codes;
  ScaleRows scales;
  AlignedRows<Half> activations;
  DType type = DType::none;                                  ///< The activations'.
  Multiple<16, std::int64_t> codes_per_round, lower_codes;   ///< From one round's rows to the next's, and from a ...
  Multiple<8, std::int64_t> scales_per_round, lower_scales;  ///< ... tile's row 0 to its row 8.
  WholeWords scale_words, zero_words;                        ///< This and the next are for the dense kernel.
  Operand bare;  ///< Where sums go that are only rounded, with a matrix for each split.
  Operand globals[2];
  Output output;
  bool plain = false;                      ///< Of the output transposed.
  std::uintptr_t offsets = 0, status = 0;  ///< No offsets in a dense product.
  Ptr<float, Space::global, 16> partials;  ///< [split, row of activations, row of weights], if K is split.
  Ptr<int, Space::global> row_groups;      ///< Beside grouped partials, each row's group, or -1 in the tail.

  [[nodiscard]] constexpr auto offset_byte(int byte) const {
    return unsafe_assume<Byte, Space::global>(offsets) + byte;
  }
};

/// What INT4 has in place of Operands::scales. Matrices lie whole words apart.
struct GroupScales {
  WordRows scales, zero_points;
  Multiple<8, std::int64_t> zeros_per_round, lower_zeros;  ///< As for the scales in Operands.
  DType type = DType::none;
};

struct Steps {
  int first, count;
};

struct Shape {
  int rows = 0, tiles = 0, k = 0;
  int groups = 0;  ///< 0 in a dense product.
  int index_bytes = 4;
  Format format = Format::none;
  std::uint8_t group_shift = 0;  ///< As in Scaling.
  bool has_zero_points = false;
  bool routes = false;        ///< The activations are a layer's tokens, and its ids stand in for offsets.
  int ways = 1;               ///< Tiles in a round.
  int tile_step = kTileRows;  ///< The rows from one tile to the next.
  int lower_row = 8;          ///< The rows from a tile's row 0 to its row 8.
  int held_rounds = 1;        ///< See SharedPlan.
  /// A byte of a row's scales stands for 2^this of K. This and the next are for the dense kernel.
  int scale_shift = 0;
  Multiple<16, std::int64_t> four_rows;  ///< The bytes from a row of codes to the fourth after it.
  Divisor slices, splits, rounds, blocks_per_split;
  int dense_bands = 1;  ///< Each of a dense product's has a row of the grid. Those of groups share one.

  /// In a row of the grid.
  [[nodiscard]] constexpr int blocks() const { return splits.value() * blocks_per_split.value(); }
  [[nodiscard]] constexpr int rows_from(int first_row) const {
    return rows - first_row < kBandRows ? rows - first_row : kBandRows;
  }
  [[nodiscard]] constexpr Multiple<kSliceK> first_k(int split, int slice) const {
    return (split * slices.value() + slice) * Constant<kSliceK>{};
  }

  /// A block's share of the rounds of all bands.
  [[nodiscard]] constexpr Steps steps_of(int block_in_split, int bands) const {
    const auto [each, extra] = blocks_per_split.divide(bands * rounds.value());
    return {block_in_split * each + (block_in_split < extra ? block_in_split : extra),
            each + (block_in_split < extra ? 1 : 0)};
  }
};

struct Gemm {
  Operands operands;
  Gate gate;
  Shape shape;
  GroupScales int4;
  Scaling fp8;
  moe::Routing routing;
  int kernel = kNoKernel;

  [[nodiscard]] constexpr bool dense() const { return kKernels[kernel].unit == Unit::dense_stream; }
  [[nodiscard]] constexpr std::size_t shared_bytes() const {
    return dense() ? DenseSharedPlan(shape.format).bytes() : SharedPlan(shape.format, shape.held_rounds).bytes();
  }
};

/// Adds the splits of K in order and finishes them. A thread takes four columns at a time.
struct Reduce {
  static constexpr int kThreads = 256;

  Gemm product;
  int blocks;
};

}  // namespace plumb::detail::stream
