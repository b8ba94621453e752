// What the layer's kernels share: a warp's items, and lines that each lane reads and writes 16 bytes at a time.
#pragma once

#include "kernels/moe/entries.hpp"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail::moe {

template <class Step>
PLUMB_DEVICE const Step& await_step(const StepParams<Step>& params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  return params.step.open(waited);
}

PLUMB_DEVICE int first_item() { return static_cast<int>(blockIdx.x) * kWarps + ptx::warp_index(); }
PLUMB_DEVICE int item_stride() { return static_cast<int>(gridDim.x) * kWarps; }

PLUMB_DEVICE int expert_of(const Routing& routing, int slot) {
  const auto id = unsafe_assume<std::uint32_t, Space::global>(routing.id_address(slot));
  return routing.expert_of(load(id), routing.ids.bytes == 8 ? load(id + 1) : 0);
}

PLUMB_DEVICE float read_element(const Operand& operand, int row, int col) {
  return load_patch<1, 1>(operand.type, operand.address_of(0, row, col), 0, 1).at[0][0];
}

PLUMB_DEVICE void write_element(const Operand& operand, int row, int col, float value) {
  store_patch(operand.type, operand.address_of(0, row, col), 0, 1, Patch<1, 1>{{{value}}});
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

/// With `Whole`, the operand is padded or in_whole_chunks(). Without, elements past `length` read as zero.
template <class T, bool Whole>
class Line {
 public:
  /// Columns `first`, `first + step`, ... of a row.
  PLUMB_DEVICE Line(const Operand& operand, int matrix, int row, int length, int first = 0, int step = 1)
      : step_(Whole ? 1 : operand.col_stride * step), length_(length) {
    const std::int64_t start =
        matrix * operand.batch_stride + row * operand.row_stride + first * (Whole ? 1 : operand.col_stride);
    address_ = operand.address + start * sizeof(T);
  }

  /// `col` starts a chunk, and lies inside the line.
  [[nodiscard]] PLUMB_DEVICE Chunk<T> read(int col) const {
    if constexpr (Whole) {
      return load<kChunk<T>>(at<16>(col));
    } else {
      Chunk<T> chunk{};
#pragma unroll
      for (int i = 0; i < kChunk<T>; ++i) chunk.set(i, col + i < length_ ? load(at<sizeof(T)>(col + i)) : T{});
      return chunk;
    }
  }

  PLUMB_DEVICE void write(int col, const Chunk<T>& chunk) const {
    if constexpr (Whole) {
      store(at<16>(col), chunk);
    } else {
#pragma unroll
      for (int i = 0; i < kChunk<T>; ++i) {
        if (col + i < length_) store(at<sizeof(T)>(col + i), chunk.get(i));
      }
    }
  }

 private:
  template <int Align>
  [[nodiscard]] PLUMB_DEVICE Ptr<T, Space::global, Align> at(int col) const {
    return unsafe_assume<T, Space::global, Align>(address_ + col * step_ * sizeof(T));
  }

  std::uintptr_t address_;
  std::int64_t step_;
  int length_;
};

/// A kernel's instance for an Access, from those for each in turn.
template <class Params>
Entry<Params> entry_for(Access access, void (*half_chunks)(Params), void (*half_elements)(Params),
                        void (*float_elements)(Params)) {
  if (access == Access::half_chunks) return {half_chunks, kThreads};
  return {access == Access::half_elements ? half_elements : float_elements, kThreads};
}

}  // namespace plumb::detail::moe
