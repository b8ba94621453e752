#include "kernels/grouped/instance.cuh"

namespace plumb::detail {

template struct GroupedInstance<Family::plain, 256, 4, true>;
template struct GroupedInstance<Family::fp8, 256, 3, true>;

}  // namespace plumb::detail
