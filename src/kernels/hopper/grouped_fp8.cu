#include "kernels/grouped/instance.cuh"

namespace plumb::detail {

template struct GroupedInstance<Family::fp8, 256, 3>;
template struct GroupedInstance<Family::fp8, 64, 7>;

}  // namespace plumb::detail
