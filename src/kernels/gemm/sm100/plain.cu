#include "kernels/gemm/sm100/plain_loop.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::sm100_plain>(int kernel) {
  return compile_rows<Unit::sm100_plain, sm100::Kernels<sm100::PlainLoop>>(kernel);
}

}  // namespace plumb::detail
