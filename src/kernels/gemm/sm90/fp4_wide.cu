#include "kernels/gemm/sm90/dense.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::fp4_wide>(int kernel) {
  return compile_rows<Unit::fp4_wide, DenseHopper>(kernel);
}

}  // namespace plumb::detail
