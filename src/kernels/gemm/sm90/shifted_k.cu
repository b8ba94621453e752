#include "kernels/gemm/sm90/dense.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::shifted_k>(int kernel) {
  return compile_rows<Unit::shifted_k, DenseHopper>(kernel);
}

}  // namespace plumb::detail
