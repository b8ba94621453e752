// The portable kernel's shared memory. Lines are padded rather than swizzled: every address is then one base and a
// constant, which leaves the registers to the sums although one kernel holds the code of every layout.
#pragma once

#include "plumb/core/operand.hpp"
#include "plumb/core/ptr.hpp"

namespace plumb::detail {

inline constexpr int kPortableThreads = 256;

/// The elements in 16 bytes.
template <class T>
inline constexpr int kChunk = 16 / sizeof(T);

template <class T>
inline constexpr int kPortableTileK = 8 * kChunk<T>;

/// The room for an operand's tile, in either layout.
template <class T, int Extent>
inline constexpr int kStageTileElements = Extent * (kPortableTileK<T> + kChunk<T>);

template <class T>
using StageMemory = Ptr<T, Space::shared, 16>;

template <class T, Major Contiguous, int Extent>
struct StageTile {
  using Element = T;
  static constexpr bool kAlongK = Contiguous == Major::k;
  static constexpr int kLines = kAlongK ? Extent : kPortableTileK<T>;
  static constexpr int kLength = kAlongK ? kPortableTileK<T> : Extent;
  static constexpr int kPitch = kLength + (kAlongK ? kChunk<T> : 8);
  static_assert(kLines * kPitch <= kStageTileElements<T, Extent>);

  StageMemory<T> data;

  [[nodiscard]] PLUMB_DEVICE auto in_line(Integer auto line, Integer auto along) const {
    return data + (line * Constant<kPitch>{} + along);
  }

  [[nodiscard]] PLUMB_DEVICE auto at(Integer auto mn, Integer auto k) const {
    if constexpr (kAlongK) {
      return in_line(mn, k);
    } else {
      return in_line(k, mn);
    }
  }
};

}  // namespace plumb::detail
