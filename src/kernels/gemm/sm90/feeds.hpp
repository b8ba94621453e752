// What the Hopper kernels are told about their operands, where plumb/gemm/feed.hpp is not enough.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plumb/gemm/feed.hpp"
#include "steps/grouped.hpp"
#include "steps/word_rows.hpp"

namespace plumb::detail {

template <class T>
struct FloatFeeds {
  Feeds<FeedOf<T>, T> tma;
  Pending<Lines> lines[2];
  bool gathers[2];  ///< The operand has no map.
};

struct Fp8Feeds {
  Feeds<FeedOf<Byte>, Byte> tma;
  Pending<Scaling> scalings[2];
  DType types[2];
  Promotion promotion;
  bool one_scale;  ///< Each operand has one for a whole matrix.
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
  int prefetch_steps;
  bool permuted;  ///< See Permute.
};

/// A 4-bit operand whose rows of scales TMA cannot read, so that a warp brings them. INT4's are mostly too short.
template <int StepK>
struct WordWeights {
  using Codes = SharedTile<Byte, 256, StepK / 2>;
  static constexpr int kRowBytes = StepK / 2;

  Pending<TensorMap<Codes, 3>> codes;
  Pending<WordRows> scales, zero_points;
  Multiple<8> box_rows;
  int codes_batch_mask;
  int rows, group_shift;
  int scale_words, zero_words;  ///< Of a row, in a stage.
  Eviction eviction;
  DType scale_type;
};

template <int StepK, class T = Half>
struct WordFeeds {
  WordWeights<StepK> a;
  FeedOf<T> b;
  Pending<Scaling> scalings[2];
  ClusterShape cluster;
  DType type;
  int prefetch_steps;
  bool permuted;  ///< See Permute.
};

struct GroupedFeeds {
  Pending<GroupTable> table;
  ClusterShape cluster;
  DType type;  ///< Of the 16-bit operands.
  Promotion promotion;
  bool permuted;  ///< See Permute.
  RowBands bands;
};

/// The host knows where FP4 weights lie, so one pair of maps serves all groups.
template <int StepK>
struct GroupedFp4Feeds {
  Fp4Weights<StepK> weights;
  GroupedFeeds groups;
};

template <int StepK>
struct GroupedWordFeeds {
  WordWeights<StepK> weights;
  GroupedFeeds groups;
};

struct GatheringFeeds {
  GroupedFeeds groups;
  Pending<IndexedRows> rows;
};

struct GatheringKFeeds {
  GroupedFeeds groups;
  Pending<IndexedK> picked;
};

static_assert(offsetof(Fp4Feeds<64>, b) % 64 == 0 && offsetof(Fp4Weights<64>, scales) % 64 == 0 &&
              offsetof(WordFeeds<64>, b) % 64 == 0);

}  // namespace plumb::detail
