#include "kernels/gemm/sm90/fp4_word_math.cuh"
#include "kernels/gemm/sm90/word_dense.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::fp4_words>(int kernel) {
  return compile_rows<Unit::fp4_words, DenseByWords<Fp4WordMultiplier>>(kernel);
}

}  // namespace plumb::detail
