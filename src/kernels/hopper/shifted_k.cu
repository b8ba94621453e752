#include "kernels/hopper/instance.cuh"

namespace plumb::detail {

template struct Instance<Family::shifted_k, 128, 256, 3>;
template struct Instance<Family::shifted_k, 128, 192, 4>;
template struct Instance<Family::shifted_k, 128, 128, 5>;
template struct Instance<Family::shifted_k, 128, 64, 7>;
template struct Instance<Family::shifted_k, 64, 16, 16>;

}  // namespace plumb::detail
