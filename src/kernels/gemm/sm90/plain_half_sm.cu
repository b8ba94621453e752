#include "kernels/gemm/sm90/dense.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::plain_half_sm>(int kernel) {
  return compile_rows<Unit::plain_half_sm, DenseHopper>(kernel);
}

}  // namespace plumb::detail
