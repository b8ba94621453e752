#include "cpu/moe.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/elements.hpp"

namespace plumb::detail::cpu {
namespace {

float element(const Operand& operand, std::int64_t row, std::int64_t col, std::int64_t matrix = 0) {
  return load(operand.type, operand.address_of(matrix, row, col));
}

void put(const Operand& operand, std::int64_t row, std::int64_t col, float value) {
  if (operand.present()) store(operand.type, operand.address_of(0, row, col), value);
}

float rounded(DType type, float value) {
  if (type == DType::f32) return value;
  return type == DType::bf16 ? from_bf16(to_bf16(value)) : from_f16(to_f16(value));
}

int expert_of(const moe::Routing& routing, int slot) {
  const std::uintptr_t address = routing.id_address(slot);
  return routing.expert_of(read<std::uint32_t>(address), routing.ids.bytes == 8 ? read<std::uint32_t>(address + 4) : 0);
}

int& row_of(const moe::Routing& routing, int slot) { return raw_pointer(routing.rows)[slot]; }

/// Returns the gradient of the slot's weight.
float differentiate(const moe::GateBackward& step, int slot, float weight) {
  const moe::GateShape& shape = step.gate;
  const int row = row_of(step.routing, slot);
  float sum = 0;
  for (int i = 0; i < shape.width; ++i) {
    const int gate_col = shape.first_gate() + i * shape.step();
    const int up_col = shape.first_up() + i * shape.step();
    const float gate = element(step.pre_activation, row, gate_col);
    const float up = element(step.pre_activation, row, up_col);
    const GateInputs inputs = shape.function.inputs(gate, up);
    const float gated = rounded(step.padded_gated.type, shape.function(inputs));
    const float gradient = element(step.padded_gated, row, i);
    const moe::GateSlopes slopes =
        moe::slopes_of(shape.function, inputs, 1 / (1 + std::exp(-shape.function.z(inputs.g))));
    sum += gated * gradient;
    put(step.padded_gated, row, i, weight * gated);
    put(step.pre_gradient, row, gate_col, weight * gradient * slopes.gate);
    put(step.pre_gradient, row, up_col, weight * gradient * slopes.up);
  }
  if (step.down_bias.present()) {
    const int expert = expert_of(step.routing, slot);
    for (int col = 0; col < step.y_width; ++col)
      sum += element(step.down_bias, 0, col, expert) * element(step.padded_y_gradient, row, col);
  }
  put(step.padded_factors, row, moe::kWeightColumn, weight);
  put(step.padded_factors, row, moe::kOneColumn, 1);
  return sum;
}

}  // namespace

void run(const moe::Sort& step) {
  const moe::Routing& routing = step.routing;
  std::vector<int> next(routing.experts + 1);
  for (int slot = 0; slot < routing.slots(); ++slot) ++next[expert_of(routing, slot)];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
  std::copy(next.begin() + 1, next.end(), raw_pointer(routing.offsets));
  for (int slot = 0; slot < routing.slots(); ++slot) {
    const int expert = expert_of(routing, slot);
    row_of(routing, slot) = expert < routing.experts ? next[expert]++ : moe::kNoRow;
  }
}

void run(const moe::Gather& step) {
  for (int slot = 0; slot < step.routing.slots(); ++slot) {
    const int row = row_of(step.routing, slot);
    if (row == moe::kNoRow) continue;
    for (int col = 0; col < step.width; ++col)
      put(step.padded_rows, row, col, element(step.tokens, slot / step.routing.top_k, col));
  }
}

void run(const moe::ApplyGate& step) {
  const moe::GateShape& shape = step.gate;
  for (int row = 0; row < step.rows; ++row) {
    for (int i = 0; i < shape.width; ++i) {
      put(step.padded_gated, row, i,
          shape.function(
              shape.function.inputs(element(step.pre_activation, row, shape.first_gate() + i * shape.step()),
                                    element(step.pre_activation, row, shape.first_up() + i * shape.step()))));
    }
  }
}

void run(const moe::GateBackward& step) {
  for (int slot = 0; slot < step.routing.slots(); ++slot) {
    const auto [token, choice] = step.routing.slots_per_token.divide(slot);
    const bool routed = row_of(step.routing, slot) != moe::kNoRow;
    put(step.weight_gradient, token, choice,
        routed ? differentiate(step, slot, element(step.weights, token, choice)) : 0);
  }
}

void run(const moe::Combine& step) {
  std::vector<float> sums(step.width);
  for (int token = 0; token < step.routing.tokens; ++token) {
    std::ranges::fill(sums, 0.0F);
    for (int choice = 0; choice < step.routing.top_k; ++choice) {
      const int row = row_of(step.routing, token * step.routing.top_k + choice);
      if (row == moe::kNoRow) continue;
      const float weight = step.weights.present() ? element(step.weights, token, choice) : 1;
      for (int col = 0; col < step.width; ++col) sums[col] += weight * element(step.padded_rows, row, col);
    }
    for (int col = 0; col < step.width; ++col) put(step.tokens, token, col, sums[col]);
  }
}

}  // namespace plumb::detail::cpu
