#pragma once

#include "gemm/measurement.hpp"
#include "gemm/operands.hpp"

namespace plumb::cli {

/// Copies the operands to the GPU, times the product there, and copies D back.
Measurement measure_on_gpu(int device, const GemmRequest& request, Operands& operands);

}  // namespace plumb::cli
