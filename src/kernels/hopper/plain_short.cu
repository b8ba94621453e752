#include "kernels/hopper/instance.cuh"

namespace plumb::detail {

template struct Instance<Family::plain, 64, 256, 5>;
template struct Instance<Family::plain, 64, 128, 8>;
template struct Instance<Family::plain, 64, 64, 13>;
template struct Instance<Family::plain, 64, 32, 16>;
template struct Instance<Family::plain, 64, 16, 16>;

}  // namespace plumb::detail
