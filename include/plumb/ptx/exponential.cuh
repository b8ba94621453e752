#pragma once

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

/// 2^x in one instruction, where exp2f takes four: results below 2^-126 become zero.
PLUMB_DEVICE float exp2_flushed(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// 1 / x, likewise, to one unit in the last place.
PLUMB_DEVICE float reciprocal_flushed(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace plumb::ptx
