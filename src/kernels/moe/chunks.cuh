// What the layer's kernels share: a warp's items, and lines that each lane reads and writes 16 bytes at a time.
#pragma once

#include "kernels/moe/sorting.cuh"
#include "kernels/step.cuh"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/thread.cuh"

namespace plumb::detail::moe {

PLUMB_DEVICE int first_item() { return static_cast<int>(blockIdx.x) * kWarps + ptx::warp_index(); }
PLUMB_DEVICE int item_stride() { return static_cast<int>(gridDim.x) * kWarps; }

PLUMB_DEVICE float read_element(const Operand& operand, int row, int col) {
  return load_float(element_of(operand, 0, row, col));
}

PLUMB_DEVICE void write_element(const Operand& operand, int row, int col, float value) {
  store_float(element_of(operand, 0, row, col), value);
}

/// `T` is std::uint16_t for either 16-bit type, or float.
template <class T>
inline constexpr int kChunk = 16 / sizeof(T);
template <class T>
using Chunk = Fragment<T, kChunk<T>>;
template <class T>
using Values = Fragment<float, kChunk<T>>;

template <class T>
PLUMB_DEVICE Values<T> values_of(DType type, const Chunk<T>& chunk) {
  if constexpr (std::is_same_v<T, float>) {
    return chunk;
  } else {
    Values<T> values;
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i)
      values.words[i] = type == DType::bf16 ? ptx::unpack_bf16(chunk.get(i)) : ptx::unpack_f16(chunk.get(i));
    return values;
  }
}

template <class T>
PLUMB_DEVICE Chunk<T> chunk_of(DType type, const Values<T>& values) {
  if constexpr (std::is_same_v<T, float>) {
    return values;
  } else {
    Chunk<T> chunk;
#pragma unroll
    for (int w = 0; w < chunk.kWords; ++w) chunk.words[w] = pack(type, values.words[2 * w], values.words[2 * w + 1]);
    return chunk;
  }
}

/// Columns `first`, `first + step`, ... of a row, a chunk at a time. Elements past `length` read as zero.
template <class T, bool Whole>
class Line {
 public:
  PLUMB_DEVICE Line(const Operand& operand, int matrix, int row, int length, int first = 0, int step = 1)
      : first_(unsafe_assume<T, Space::global>(operand.address) +
               (matrix * operand.batch_stride + row * operand.row_stride + first * operand.col_stride)),
        step_(operand.col_stride * step),
        length_(length) {}

  /// The chunk starts inside the line.
  [[nodiscard]] PLUMB_DEVICE Chunk<T> read(int chunk) const {
    Chunk<T> values{};
#pragma unroll
    for (int i = 0, col = chunk * kChunk<T>; i < kChunk<T>; ++i, ++col)
      values.set(i, col < length_ ? load(first_ + col * step_) : T{});
    return values;
  }

  PLUMB_DEVICE void write(int chunk, const Chunk<T>& values) const {
#pragma unroll
    for (int i = 0, col = chunk * kChunk<T>; i < kChunk<T>; ++i, ++col) {
      if (col < length_) store(first_ + col * step_, values.get(i));
    }
  }

 private:
  Ptr<T, Space::global> first_;
  std::int64_t step_;
  int length_;
};

/// For Rows that are whole. `first` starts a chunk.
template <class T>
class Line<T, true> {
 public:
  PLUMB_DEVICE Line(const Rows& rows, int matrix, int row, int /*length*/, int first = 0, int /*step*/ = 1)
      : first_(
            rows.chunks.at(matrix, row, static_cast<unsigned>(first) / kChunk<T> * Constant<16>{}).template as<T>()) {}

  [[nodiscard]] PLUMB_DEVICE Chunk<T> read(int chunk) const { return load<kChunk<T>>(at(chunk)); }
  PLUMB_DEVICE void write(int chunk, const Chunk<T>& values) const { store(at(chunk), values); }

 private:
  [[nodiscard]] PLUMB_DEVICE auto at(int chunk) const { return first_ + widen(chunk) * Constant<kChunk<T>>{}; }

  Ptr<T, Space::global, 16> first_;
};

/// How many chunks hold `length` elements.
template <class T>
PLUMB_DEVICE int chunks_in(int length) {
  return static_cast<int>(ceil_div<unsigned>(length, kChunk<T>));
}

}  // namespace plumb::detail::moe
