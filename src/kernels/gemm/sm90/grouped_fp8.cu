#include "kernels/gemm/sm90/grouped.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::grouped_fp8>(int kernel) {
  return compile_rows<Unit::grouped_fp8, GroupedHopper>(kernel);
}

}  // namespace plumb::detail
