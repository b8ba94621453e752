#include "kernels/scaled/instance.cuh"

namespace plumb::detail {

template struct Instance<Family::fp8, 128, 64, 8>;
template struct Instance<Family::fp8, 128, 32, 9>;
template struct Instance<Family::fp8, 64, 128, 8>;
template struct Instance<Family::fp8, 64, 64, 12>;
template struct Instance<Family::fp8, 64, 32, 16>;
template struct Instance<Family::fp8, 64, 16, 16>;

}  // namespace plumb::detail
