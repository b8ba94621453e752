// A mixture-of-experts layer that has passed validation.
#pragma once

#include <cstdint>
#include <optional>

#include "problem/problem.hpp"

namespace plumb::detail::moe {

inline constexpr std::int64_t kExpertLimit = 1 << 16;

struct Ids {
  std::uintptr_t address = 0;
  std::int64_t row_stride = 0, col_stride = 0;
  int bytes = 4;
};

struct GateShape {
  GateOrder order = GateOrder::gate_first;
  GateFunction function;
  int width = 0;  ///< I

  [[nodiscard]] constexpr int step() const { return order == GateOrder::interleaved ? 2 : 1; }
  [[nodiscard]] constexpr int first_gate() const { return order == GateOrder::up_first ? width : 0; }
  [[nodiscard]] constexpr int first_up() const {
    if (order == GateOrder::interleaved) return 1;
    return order == GateOrder::up_first ? 0 : width;
  }
};

struct Gradients {
  Operand y, x, weights, gate_up, down, gate_up_bias, down_bias;
  bool overwrite_pre_activation = false;
};

/// Operands have the shapes of plumb_moe_args, and stride 0 along an extent of 1.
struct Layer {
  int tokens = 0, top_k = 0, experts = 0, hidden = 0;
  GateShape gate;
  Ids ids;
  Operand x, weights, gate_up, down, gate_up_bias, down_bias, y, pre_activation;
  Scaling gate_up_scaling, down_scaling;
  Format input_format = Format::none;  ///< What both products' inputs are quantised to.
  Options options;
  int device = PLUMB_HOST;
  std::optional<Gradients> gradients;  ///< Makes it the backward pass.

  [[nodiscard]] constexpr int slots() const { return tokens * top_k; }
};

}  // namespace plumb::detail::moe
