#include "kernels/scaled/instance.cuh"

namespace plumb::detail {

template struct Instance<Family::fp8, 128, 256, 3>;
template struct Instance<Family::fp8, 128, 128, 5>;

}  // namespace plumb::detail
