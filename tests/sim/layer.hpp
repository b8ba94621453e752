#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "plumb/moe.h"
#include "rig/case.hpp"

namespace plumb::rig {

struct LayerCase {
  std::int64_t tokens, hidden, inner;
  plumb_dtype dtype = PLUMB_BF16;
  plumb_format format = PLUMB_UNQUANTIZED;  ///< Of the first product's weights. Only a plain layer runs backward too.
  plumb_gate_order order = PLUMB_GATE_FIRST;
  int pre_activation_offset = 0;  ///< In elements. Off the 16-byte grid, the gate needs a kernel of its own.
  int sm_limit = 0;
  bool n_major = false;     ///< Of both weights.
  bool fp8_inputs = false;  ///< Then the second product's weights have the format too.
  bool overwrites = false;  ///< The backward pass may overwrite the pre-activation.
  bool gate_up_bias = true, down_bias = true;
  std::int64_t experts = 3;
  bool quantized_down = false;  ///< They have it anyway.
};
std::ostream& operator<<(std::ostream& out, const LayerCase& layer);

/// Between them they need every kernel that a layer of experts has.
std::vector<LayerCase> layer_cases(Dice& dice);

/// Runs the layer on the back end. With `compare`, returns where that differs from the CPU's.
std::string run_layer(const LayerCase& layer, bool compare = true);

}  // namespace plumb::rig
