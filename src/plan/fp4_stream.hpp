// The plan of the streaming kernel: FP4 weights as stored, by so few rows that only the weights' bytes count.
// A warp keeps one slice of K of the activations in registers, and multiplies that slice of one tile of weights in
// each round. A block's warps cover a tile's slices, and several tiles if K is short. Where gates and ups are
// halves, a tile has eight rows of each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "plan/groups.hpp"
#include "plan/profile.hpp"
#include "plumb/core/divisor.hpp"

namespace plumb::detail::stream {

inline constexpr int kWarps = 16;
inline constexpr int kThreads = 32 * kWarps;
inline constexpr int kTileRows = 16;  ///< Of weights.
inline constexpr int kBandRows = 16;  ///< Of activations. A group of more rows reads its weights once for each band.
inline constexpr int kSliceK = 256;
inline constexpr int kMostGroups = kThreads;
inline constexpr int kMostMeanRows = 10;
inline constexpr int kMostBands = kMostGroups + kMostGroups * kMostMeanRows / kBandRows;

inline constexpr int kCodeBytes = kTileRows * kSliceK / 2;
inline constexpr int kSlotBytes = kCodeBytes + kTileRows * 16;  ///< A warp's codes and scales for one round.
inline constexpr int kHalfSumBytes = kTileRows * 8 * 4;         ///< A warp's sums for eight rows of a band.
inline constexpr int kStages = 2;  ///< Rounds of weights on their way. More would only delay the activations.
inline constexpr int kRingBytes = kStages * kWarps * kSlotBytes;
inline constexpr int kTableBytes = 4096;

struct Tuning {
  int held_rounds;  ///< Rounds of a full band between two additions of the warps' sums.

  [[nodiscard]] constexpr int shared_bytes() const {
    return 128 + kTableBytes + kRingBytes + held_rounds * kWarps * 2 * kHalfSumBytes;
  }

  bool operator==(const Tuning&) const = default;
};

inline constexpr Tuning kRoomy{.held_rounds = 7};
inline constexpr Tuning kTight{.held_rounds = 1};

/// What the kernel reads and writes. The output is [group, row of weights, row of activations].
struct Operands {
  Operand codes, scales, activations;                      ///< [group, row, K]
  std::int64_t codes_per_round = 0, scales_per_round = 0;  ///< The bytes from one round's rows to the next's.
  std::int64_t lower_codes = 0, lower_scales = 0;          ///< The bytes from a tile's row 0 to its row 8.
  Operand globals[2];
  Output output;
  bool plain = false;                      ///< Of the output transposed.
  std::uintptr_t offsets = 0, status = 0;  ///< No offsets in a dense product.
  std::uintptr_t partials = 0;             ///< FP32 [split, row of activations, row of weights], if K is split.
  std::uintptr_t row_groups = 0;           ///< Beside grouped partials, each row's group, or -1 in the tail.
};

struct Steps {
  int first, count;
};

struct Shape {
  int rows = 0, tiles = 0, k = 0;
  int groups = 0;  ///< 0 in a dense product.
  int index_bytes = 4;
  Format format = Format::none;
  int ways = 1;               ///< Tiles in a round.
  int tile_step = kTileRows;  ///< The rows from one tile to the next.
  Divisor slices, splits, rounds, blocks_per_split;

  [[nodiscard]] constexpr int blocks() const { return splits.value() * blocks_per_split.value(); }
  [[nodiscard]] constexpr int first_k(int split, int slice) const { return (split * slices.value() + slice) * kSliceK; }

  /// A block's share of the rounds of all bands.
  [[nodiscard]] constexpr Steps steps_of(int block_in_split, int bands) const {
    const auto [each, extra] = blocks_per_split.divide(bands * rounds.value());
    return {block_in_split * each + (block_in_split < extra ? block_in_split : extra),
            each + (block_in_split < extra ? 1 : 0)};
  }
};

struct Plan {
  Operands operands;
  Gate gate;
  Shape shape;
  Tuning tuning;
  std::size_t workspace_bytes = 0;
};

/// Nothing if the product is not one for this kernel, or if K must be split and the workspace is too small.
std::optional<Plan> plan_for(const Problem& problem, const Gpu& gpu, std::uintptr_t workspace = 0,
                             std::size_t workspace_limit = SIZE_MAX);
std::optional<Plan> plan_for(const GroupedProblem& problem, const Gpu& gpu, std::uintptr_t workspace = 0);

}  // namespace plumb::detail::stream
