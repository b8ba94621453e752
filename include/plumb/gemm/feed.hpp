// How an operand reaches shared memory. An operand is a view [batch, lines, length] whose lines are contiguous:
// they run along K if it is K-major, else along M or N.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "plumb/core/feed_geometry.hpp"
#include "plumb/gemm/hopper_config.hpp"
#include "plumb/gemm/work.hpp"
#include "plumb/tile/pending.hpp"
#include "plumb/tile/tensor_map.hpp"

namespace plumb::detail {

/// The largest; `box_rows` is the real height.
template <class T>
using FeedBoxOf = SharedTile<T, 256, 128 / sizeof(T)>;
template <class T>
using FeedMapOf = TensorMap<FeedBoxOf<T>, 3>;

/// An operand that TMA writes in the layout that wgmma reads. One of bytes is K-major.
template <class T>
struct FeedOf {
  Pending<FeedMapOf<T>> map;
  FeedGeometry geometry;
};

using FeedMap = FeedMapOf<Half>;
using Feed = FeedOf<Half>;

static_assert(offsetof(Feed, map) % 64 == 0);

template <class OperandView, class T = std::remove_const_t<typename OperandView::Element>>
FeedOf<T> make_feed(const OperandView& view, FeedShape shape) {
  const std::int64_t extent = shape.major == Major::k ? value_of(get<1>(view.extents)) : value_of(get<2>(view.extents));
  const FeedGeometry geometry = feed_geometry<T>(shape, value_of(get<0>(view.extents)), extent);
  return {make_load_map<FeedBoxOf<T>>(view, geometry.box_rows.value()), geometry};
}

/// An operand with any pointer and line pitch. Lines 8 apart have the same phase within 16 bytes, so each of the 8
/// classes of lines has a map, from the aligned address below its first element, and boxes one chunk wider.
template <int TileM, Major Contiguous>
struct ShiftedFeed {
  static constexpr int kClasses = 8;
  static constexpr int kLines = Contiguous == Major::k ? TileM : HopperConfig::kTileK;
  static constexpr int kPitch = (Contiguous == Major::k ? HopperConfig::kTileK : TileM) + 8;
  using Box = SharedTile<Half, kLines / kClasses, kPitch, 0>;
  static constexpr int kBytes = kClasses * Box::kBytes;

  Pending<TensorMap<Box, 3>> maps[kClasses];
  int first_phase, phase_step;
  int batch_mask;
  Eviction eviction;

  /// How many elements precede the lines of a class in their boxes.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int phase(int line_class) const {
    return (first_phase + line_class * phase_step) & 7;
  }
};

/// The view needs at least 8 lines, and a batch stride of whole 16-byte chunks.
template <int TileM, Major Contiguous, class OperandView>
ShiftedFeed<TileM, Contiguous> make_shifted_feed(const OperandView& view, Eviction eviction) {
  using Result = ShiftedFeed<TileM, Contiguous>;
  static_assert(offsetof(Result, maps) % 64 == 0 && sizeof(Result::maps[0]) % 64 == 0);
  const std::int64_t batch = get<0>(view.extents);
  const std::int64_t pitch = get<1>(view.strides);
  Result feed{.maps = {},
              .first_phase = view.data.template phase<16>(),
              .phase_step = static_cast<int>(pitch % 8),
              .batch_mask = batch > 1 ? -1 : 0,
              .eviction = eviction};
  for (int c = 0; c < Result::kClasses; ++c) {
    feed.maps[c] = make_load_map<typename Result::Box>(
        View{view.at(0, c, 0).template align_down<16>(),
             Tuple{batch, ceil_div(get<1>(view.extents) - c, Result::kClasses), get<2>(view.extents) + feed.phase(c)},
             Tuple{get<0>(view.strides), pitch * Constant<Result::kClasses>{}, Constant<1>{}}});
  }
  return feed;
}

inline constexpr int kNoEdge = std::numeric_limits<int>::max();

template <class FeedA, class T = Half>
struct Feeds {
  FeedA a;
  FeedOf<T> b;
  ClusterShape cluster;
  DType type;
  /// How many of the first steps L2 is asked for while the blocks wait for the kernel before them.
  int prefetch_steps = 0;
  /// TMA is slow to fill what lies outside its view. So from this row of A on, and this column of B, a thinner feed
  /// loads the tiles.
  int first_at_edge[2] = {kNoEdge, kNoEdge};
  FeedOf<T> edges[2] = {};
};

}  // namespace plumb::detail
