// A fragment of halves is filled 16 bytes at a time, and printing it puts it on the stack.
#include <cutlass/aligned_buffer.h>
#include <cutlass/layout/matrix.h>
#include <cutlass/numeric_types.h>
#include <cutlass/transform/pitch_linear_thread_map.h>
#include <cutlass/transform/threadblock/predicated_tile_iterator.h>

#include <cstdio>

using Half = cutlass::half_t;
using Map = cutlass::transform::PitchLinearWarpRakedThreadMap<cutlass::layout::PitchLinearShape<64, 32>, 32,
                                                              cutlass::layout::PitchLinearShape<8, 4>, 8>;
using Iterator = cutlass::transform::threadblock::PredicatedTileIterator<cutlass::MatrixShape<64, 32>, Half,
                                                                         cutlass::layout::ColumnMajor, 1, Map>;

__device__ void print(const Iterator::Fragment& fragment, int threads, int elements, int step) {
  for (int thread = 0; thread < threads; ++thread) {
    if (thread == threadIdx.x) {
      printf("block %d warp %d thread %d: ", blockIdx.x, thread / 32, thread % 32);
      for (int i = 0; i < elements; i += step) printf("%.0f ", static_cast<float>(Half(fragment[i])));
    }
    __syncthreads();
  }
}

extern "C" __global__ void dump(Iterator::Params params, Half* matrix, int threads, int elements, int step) {
  Iterator iterator(params, matrix, {64, 32}, threadIdx.x);
  Iterator::Fragment fragment;
  fragment.clear();
  iterator.load(fragment);
  print(fragment, threads, elements, step);
}
