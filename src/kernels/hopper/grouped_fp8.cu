#include "kernels/grouped/instance.cuh"

namespace plumb::detail {

template struct GroupedInstance<Family::fp8, 256, 3, false>;
template struct GroupedInstance<Family::fp8, 64, 7, true>;

}  // namespace plumb::detail
