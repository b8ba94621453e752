#include "kernels/grouped/instance.cuh"

namespace plumb::detail {

template struct GroupedInstance<Family::fp4, 256, 4, true>;
template struct GroupedInstance<Family::fp4, 64, 4, true>;

}  // namespace plumb::detail
