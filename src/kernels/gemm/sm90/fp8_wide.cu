#include "kernels/gemm/sm90/dense.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::fp8_wide>(int kernel) {
  return compile_rows<Unit::fp8_wide, DenseHopper>(kernel);
}

}  // namespace plumb::detail
