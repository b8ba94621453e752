// A matrix copy that is right at any pitch and offset, and moves 16 bytes at a time where they allow it.
// Architectures: sm_80, sm_89, sm_90a, sm_100a, sm_120a.
#pragma once

#include <plumb/toolkit.cuh>

namespace example::copy {

constexpr int kRows = 16;
constexpr int kCols = 128;
constexpr int kThreads = 256;

// The views' types say how aligned they are. A tile keeps that, and copy() takes the widest access that it proves.
template <class From, class To>
__global__ void __launch_bounds__(kThreads) kernel(From from, To to, unsigned tiles_across) {
  const unsigned i = blockIdx.x / tiles_across;
  const unsigned j = blockIdx.x % tiles_across;
  plumb::copy<kThreads>(plumb::tile_of<kRows, kCols>(from, i, j), plumb::tile_of<kRows, kCols>(to, i, j));
}

template <class T>
void copy_matrix(const T* from, int from_pitch, T* to, int to_pitch, int rows, int cols,
                 cudaStream_t stream = nullptr) {
  if (rows == 0 || cols == 0) return;
  const unsigned tiles_across = plumb::ceil_div(cols, kCols);
  const unsigned blocks = plumb::ceil_div(rows, kRows) * tiles_across;
  plumb::dispatch_alignment(
      [&](auto source, auto target) { kernel<<<blocks, kThreads, 0, stream>>>(source, target, tiles_across); },
      plumb::row_major(plumb::global_ptr(from), rows, cols, from_pitch),
      plumb::row_major(plumb::global_ptr(to), rows, cols, to_pitch));
  plumb::check_cuda(cudaGetLastError(), "launching the copy");
}

}  // namespace example::copy
