// A mixture-of-experts layer as a sequence of steps, which is the same for every back end.
#pragma once

#include <cstddef>
#include <optional>

#include "plan/groups.hpp"
#include "plan/moe_steps.hpp"

namespace plumb::detail::moe {

struct Gradients {
  Operand y, x, weights, gate_up, down, gate_up_bias, down_bias;
};

/// A call that has passed validation. Operands have the shapes of plumb_moe_args, and stride 0 along an extent of 1.
struct Layer {
  int tokens = 0, top_k = 0, experts = 0, hidden = 0;
  GateShape gate;
  Ids ids;
  Operand x, weights, gate_up, down, gate_up_bias, down_bias, y, pre_activation;
  Scaling gate_up_scaling, down_scaling;
  Options options;
  int device = PLUMB_HOST;
  std::optional<Gradients> gradients;  ///< Makes it the backward pass.

  [[nodiscard]] constexpr int slots() const { return tokens * top_k; }
};

/// A grouped product and its own part of the workspace.
struct Product {
  GroupedProblem problem;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::size_t workspace_size(const GroupedProblem& problem) const = 0;
  [[nodiscard]] virtual bool fuses_gate(const GroupedProblem& problem) const = 0;
  [[nodiscard]] virtual bool fuses_gather(const GroupedProblem& problem) const = 0;

  /// The offsets and rows are ready only after the first Gather that follows.
  virtual void sort(const Routing& routing) const = 0;

  virtual void run(const Gather& step) const = 0;
  virtual void run(const Product& step) const = 0;
  virtual void run(const GateForward& step) const = 0;
  virtual void run(const GateBackward& step) const = 0;
  virtual void run(const Combine& step) const = 0;
};

std::size_t workspace_size(const Layer& layer, const Backend& backend);

/// Refuses too small a workspace before the first step.
void run(const Layer& layer, const Backend& backend, void* workspace, std::size_t workspace_bytes);

}  // namespace plumb::detail::moe
