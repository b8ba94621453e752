#include "kernels/scaled/instance.cuh"

namespace plumb::detail {

template struct Instance<Family::fp4, 128, 64, 4>;
template struct Instance<Family::fp4, 128, 32, 6>;
template struct Instance<Family::fp4, 128, 16, 7>;
template struct Instance<Family::fp4, 256, 16, 4>;
template struct Instance<Family::fp4, 256, 64, 5>;

}  // namespace plumb::detail
