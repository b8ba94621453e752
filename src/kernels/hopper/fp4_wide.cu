#include "kernels/scaled/instance.cuh"

namespace plumb::detail {

template struct Instance<Family::fp4, 128, 256, 4>;
template struct Instance<Family::fp4, 128, 128, 4>;

}  // namespace plumb::detail
