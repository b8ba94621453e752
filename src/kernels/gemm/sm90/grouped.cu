#include "kernels/gemm/sm90/grouped.cuh"

namespace plumb::detail {

template <>
const AnyEntry& entry_in<Unit::grouped>(int kernel) {
  return compile_rows<Unit::grouped, GroupedHopper>(kernel);
}

}  // namespace plumb::detail
