// cute::copy moves four floats at a time although the pitch is known only at run time.
#include <cute/tensor.hpp>

extern "C" __global__ void copy_tile(const float* in, float* out, int pitch) {
  using namespace cute;
  const auto shape = Shape<_8, _128>{};
  const Tensor from = make_tensor(make_gmem_ptr(in), shape, make_stride(pitch, _1{}));
  const Tensor to = make_tensor(make_gmem_ptr(out), shape, Stride<_128, _1>{});
  const auto tiled = make_tiled_copy(Copy_Atom<AutoVectorizingCopy, float>{}, Layout<Shape<_8, _32>, Stride<_32, _1>>{},
                                     Layout<Shape<_1, _4>>{});
  const auto mine = tiled.get_thread_slice(threadIdx.x);
  copy(tiled, mine.partition_S(from), mine.partition_D(to));
}
