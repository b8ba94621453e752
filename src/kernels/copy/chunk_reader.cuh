#pragma once

#include <cstdint>

#include "plumb/gemm/realign.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"
#include "problem/lines.hpp"

namespace plumb::detail {

/// Reads 16 bytes' worth of a line that may start anywhere, with zeros past its end. Construction starts the loads and
/// get() uses them, so that several can be in flight. Not a byte outside the line is read.
template <class T>
class ChunkReader {
 public:
  static constexpr int kElements = 16 / sizeof(T);
  using Chunk = Fragment<T, kElements>;

  ChunkReader() = default;

  PLUMB_DEVICE ChunkReader(const Lines& lines, int batch, std::int64_t line, std::int64_t first)
      : from_(unsafe_assume<T, Space::global>(lines.address) +
              (batch * lines.batch_stride + line * lines.pitch + first * lines.step)),
        count_(line < lines.count
                   ? static_cast<int>(min(max(lines.length - first, std::int64_t{0}), std::int64_t{2 * kElements}))
                   : 0) {
    const int phase = from_.template phase<16>();
    whole_ = lines.step == 1 && first >= phase && count_ >= (phase == 0 ? kElements : 2 * kElements - phase);
    const auto low = from_.template align_down<16>();
    if (whole_) low_ = load<kElements>(low);
    if (whole_ && phase != 0) high_ = load<kElements>(low + Constant<kElements>{});
  }

  [[nodiscard]] PLUMB_DEVICE Chunk get(const Lines& lines) const {
    if (whole_) return realign(low_, high_, from_.template phase<16>() * int{sizeof(T)});
    std::int64_t step = lines.step;
    // Opaque, or sixteen offsets are kept in registers through the caller's main loop.
    if constexpr (sizeof(T) == 1) step += ptx::opaque(0);
    Fragment<T, 1> elements[kElements] = {};
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      if (i < count_) elements[i] = load<1>(from_ + i * step);
    }
    Chunk chunk = {};
#pragma unroll
    for (int i = 0; i < kElements; ++i) chunk.set(i, elements[i].get(0));
    return chunk;
  }

 private:
  Ptr<T, Space::global> from_;
  int count_ = 0;
  bool whole_ = false;
  Chunk low_ = {}, high_ = {};
};

}  // namespace plumb::detail
