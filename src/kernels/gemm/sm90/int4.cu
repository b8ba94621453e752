#include "kernels/gemm/sm90/int4_math.cuh"
#include "kernels/gemm/sm90/word_dense.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::int4>(int kernel) {
  return compile_rows<Unit::int4, DenseByWords<Int4Multiplier>>(kernel);
}

}  // namespace plumb::detail
