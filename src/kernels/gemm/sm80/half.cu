#include "kernels/gemm/sm80/dense.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::sm80_half>(int kernel) {
  return compile_rows<Unit::sm80_half, DensePortable>(kernel);
}

}  // namespace plumb::detail
