#include "kernels/grouped/instance.cuh"

namespace plumb::detail {

template struct GroupedInstance<Family::plain, 256, 4, false>;

}  // namespace plumb::detail
