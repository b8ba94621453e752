#include "kernels/gemm/sm90/dense.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::plain_short>(int kernel) {
  return compile_rows<Unit::plain_short, DenseHopper>(kernel);
}

}  // namespace plumb::detail
