#pragma once

#include "plumb/ptx/convert.cuh"
#include "plumb/ptx/exponential.cuh"
#include "problem/gate.hpp"

namespace plumb::detail {

/// GateFunction::inputs(), in half the instructions.
PLUMB_DEVICE GateInputs gate_inputs(const GateFunction& function, float gate, float up) {
  return {gate, up, ptx::min_nan(gate, function.limit), copysignf(ptx::min_nan(fabsf(up), function.limit), up)};
}

PLUMB_DEVICE float sigmoid_of(float z) { return ptx::reciprocal_flushed(1 + ptx::exp2_flushed(z * -1.44269504F)); }

PLUMB_DEVICE float apply_gate(const GateFunction& function, float gate, float up) {
  const GateInputs inputs = gate_inputs(function, gate, up);
  const float z = function.z(inputs.g), gated = (inputs.u + function.up_offset) * (inputs.g * sigmoid_of(z));
  return GateFunction::is_shut(z, up) ? 0 : gated;
}

}  // namespace plumb::detail
