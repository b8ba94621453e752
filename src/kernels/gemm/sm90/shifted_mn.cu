#include "kernels/gemm/sm90/dense.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::shifted_mn>(int kernel) {
  return compile_rows<Unit::shifted_mn, DenseHopper>(kernel);
}

}  // namespace plumb::detail
