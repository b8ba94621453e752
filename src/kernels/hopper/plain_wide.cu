#include "kernels/hopper/instance.cuh"

namespace plumb::detail {

template struct Instance<Family::plain, 128, 256, 4>;
template struct Instance<Family::plain, 128, 224, 4>;
template struct Instance<Family::plain, 128, 208, 4>;
template struct Instance<Family::plain, 128, 192, 4>;

}  // namespace plumb::detail
