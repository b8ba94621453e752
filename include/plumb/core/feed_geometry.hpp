// How TMA cuts an operand's tile into boxes. A stage holds 128 bytes of K.
#pragma once

#include <cstdint>

#include "plumb/core/operand.hpp"
#include "plumb/core/tiling.hpp"

namespace plumb::detail {

/// The values of K in a stage, and of M or N in a strip. Bytes are counted in pairs.
template <class T>
inline constexpr int kFeedLine = sizeof(T) == 4 ? 32 : 64;

/// What the host decides about the loads of one operand.
struct FeedShape {
  Major major;
  int tile;         ///< The tile's extent along this operand's M or N.
  int sharers = 1;  ///< The blocks that need the same tile. Each loads a part and multicasts it.
  Eviction eviction = Eviction::normal;
};

/// The boxes that make up an operand's tile.
struct FeedGeometry {
  Multiple<8> box_rows;
  int strips;
  int bytes;       ///< What a stage receives, from all sharers.
  int batch_mask;  ///< 0 where one matrix serves the whole batch.
  Major major;
  Eviction eviction;
};

/// `extent` is the operand's M or N.
template <class T = Half>
PLUMB_HOST_DEVICE constexpr FeedGeometry feed_geometry(FeedShape shape, std::int64_t batch, std::int64_t extent) {
  // A box that lies mostly outside its view loads slowly, so a thin operand gets a thin box. What stays stale in the
  // stage only reaches sums that are never stored.
  const bool k_major = shape.major == Major::k;
  const int used = extent < shape.tile ? static_cast<int>(extent) : shape.tile;
  const auto box_rows = round_up<8>(ceil_div(k_major ? used : kFeedLine<T>, shape.sharers));
  const int strips = k_major ? 1 : ceil_div(used, kFeedLine<T>);
  return {.box_rows = box_rows,
          .strips = strips,
          .bytes = box_rows.value() * shape.sharers * strips * 128,
          .batch_mask = batch > 1 ? -1 : 0,
          .major = shape.major,
          .eviction = shape.eviction};
}

}  // namespace plumb::detail
