#include "kernels/portable/instance.cuh"

namespace plumb::detail {

template struct Instance<Family::portable_fp32, 128, 256, 3>;
template struct Instance<Family::portable_fp32, 128, 128, 3>;
template struct Instance<Family::portable_fp32, 64, 64, 4>;

}  // namespace plumb::detail
