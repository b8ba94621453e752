#pragma once

#include "plan/fp4_stream.hpp"
#include "runtime/gpu.hpp"
#include "runtime/launcher.hpp"

namespace plumb::detail::stream {

void multiply(const Queue& queue, const Plan& plan);
gpu::Explanation explain(const Plan& plan);

}  // namespace plumb::detail::stream
