#include "kernels/hopper/instance.cuh"

namespace plumb::detail {

template struct Instance<Family::plain, 128, 160, 5>;
template struct Instance<Family::plain, 128, 128, 6>;
template struct Instance<Family::plain, 128, 96, 6>;
template struct Instance<Family::plain, 128, 64, 8>;
template struct Instance<Family::plain, 128, 32, 9>;

}  // namespace plumb::detail
