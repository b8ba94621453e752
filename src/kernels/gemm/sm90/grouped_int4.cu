#include "kernels/gemm/sm90/int4_math.cuh"
#include "kernels/gemm/sm90/word_grouped.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::grouped_int4>(int kernel) {
  return compile_rows<Unit::grouped_int4, GroupedByWords<Int4Multiplier>>(kernel);
}

}  // namespace plumb::detail
