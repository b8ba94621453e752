#pragma once

#include <type_traits>

#include "plumb/layout/thread_map.hpp"
#include "plumb/ptx/convert.cuh"
#include "plumb/tile/fragment.cuh"

// Declared here so that only the programs that use them pay for their headers.
struct __half;         // NOLINT(*-identifier-naming)
struct __nv_bfloat16;  // NOLINT(*-identifier-naming)

namespace plumb {

/// A tile spread over threads' registers. Each thread holds the fragment of its own values.
template <class T, ThreadMap Map>
struct RegisterTile : Fragment<T, Map.values()> {
  static constexpr int kRows = Map.rows;
  static constexpr int kCols = Map.cols;
};

/// The calling thread's number in its block. A thread map counts threads this way, modulo its own number of them.
[[nodiscard]] PLUMB_DEVICE int thread_index() {
  return static_cast<int>(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
}

/// Where each of this thread's values lies, counted from `origin`.
template <class T, ThreadMap Map>
[[nodiscard]] PLUMB_DEVICE Coordinates<Map> coordinates(const RegisterTile<T, Map>& /*tile*/, Coordinate origin = {}) {
  return Coordinates<Map>(thread_index(), origin);
}

/// Converts each element as static_cast does.
template <class To, class From, ThreadMap Map>
[[nodiscard]] PLUMB_DEVICE RegisterTile<To, Map> convert(const RegisterTile<From, Map>& from) {
  RegisterTile<To, Map> to{};
  constexpr int kCount = Map.values();
  constexpr bool kToBf16 = std::is_same_v<To, __nv_bfloat16>;
  if constexpr (std::is_same_v<From, float> && (kToBf16 || std::is_same_v<To, __half>) && kCount % 2 == 0) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const float low = from.get(i);
      const float high = from.get(i + 1);
      to.set_word(i / 2, kToBf16 ? ptx::pack_bf16(low, high) : ptx::pack_f16(low, high));
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) to.set(i, static_cast<To>(from.get(i)));
  }
  return to;
}

}  // namespace plumb
