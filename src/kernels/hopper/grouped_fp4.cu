#include "kernels/grouped/instance.cuh"

namespace plumb::detail {

template struct GroupedInstance<Family::fp4, 256, 4>;
template struct GroupedInstance<Family::fp4, 64, 4>;

}  // namespace plumb::detail
