// Groups of few rows by 4-bit weights, with two blocks on each SM. One decodes while the other waits or finishes a
// tile.
#include "kernels/gemm/sm90/fp4_word_math.cuh"
#include "kernels/gemm/sm90/int4_math.cuh"
#include "kernels/gemm/sm90/word_grouped.cuh"

namespace plumb::detail {
namespace {

struct HalfSmHopper {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    using ByWords = std::conditional_t<Row.loop == Loop::wgmma_int4, GroupedByWords<Int4Multiplier>,
                                       GroupedByWords<Fp4WordMultiplier>>;
    return std::conditional_t<Row.by_words(), ByWords, GroupedHopper>::template compile<Row>();
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::grouped_half_sm>(int kernel) {
  return compile_rows<Unit::grouped_half_sm, HalfSmHopper>(kernel);
}

}  // namespace plumb::detail
