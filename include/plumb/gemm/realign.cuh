#pragma once

#include <cstdint>

#include "plumb/tile/fragment.cuh"

namespace plumb::detail {

/// The 16 bytes that start `bytes` (0 to 15) into `low` and run on into `high`.
template <class T, int Count>
PLUMB_DEVICE Fragment<T, Count> realign(const Fragment<T, Count>& low, const Fragment<T, Count>& high, int bytes) {
  static_assert(Fragment<T, Count>::kWords == 4);
  std::uint32_t words[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) words[i] = i < 4 ? low.word(i) : high.word(i - 4);
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (bytes & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (bytes & 4) != 0 ? words[i + 1] : words[i];
  Fragment<T, Count> shifted;
#pragma unroll
  for (int i = 0; i < 4; ++i) shifted.set_word(i, __funnelshift_r(words[i], words[i + 1], 8 * bytes));
  return shifted;
}

}  // namespace plumb::detail
