#include "kernels/gemm/sm90/fp4_word_math.cuh"
#include "kernels/gemm/sm90/word_grouped.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::grouped_fp4_words>(int kernel) {
  return compile_rows<Unit::grouped_fp4_words, GroupedByWords<Fp4WordMultiplier>>(kernel);
}

}  // namespace plumb::detail
