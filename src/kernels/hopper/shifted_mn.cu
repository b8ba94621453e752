#include "kernels/hopper/instance.cuh"

namespace plumb::detail {

template struct Instance<Family::shifted_mn, 128, 256, 3>;
template struct Instance<Family::shifted_mn, 128, 192, 4>;
template struct Instance<Family::shifted_mn, 128, 128, 5>;
template struct Instance<Family::shifted_mn, 128, 64, 7>;
template struct Instance<Family::shifted_mn, 128, 16, 9>;

}  // namespace plumb::detail
