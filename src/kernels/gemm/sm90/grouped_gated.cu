#include "kernels/gemm/sm90/grouped.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::grouped_gated>(int kernel) {
  return compile_rows<Unit::grouped_gated, GroupedHopper>(kernel);
}

}  // namespace plumb::detail
