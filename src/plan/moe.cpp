#include "plan/moe.hpp"

#include <algorithm>

#include "plan/refuse.hpp"
#include "plumb/core/arena.hpp"

namespace plumb::detail::moe {
namespace {

/// As validation would leave it.
Operand tidied(Operand operand, std::int64_t rows, std::int64_t cols) {
  if (rows == 0 || cols == 0) return {.type = operand.type};
  if (rows == 1) operand.row_stride = 0;
  if (cols == 1) operand.col_stride = 0;
  return operand;
}

/// Hands out the workspace. A size query plans at address 0.
class Planner {
 public:
  Planner(const Layer& layer, const Backend& backend, void* workspace)
      : layer_(layer),
        backend_(backend),
        memory_(global_ptr(static_cast<std::byte*>(workspace))),
        routing_{.ids = layer.ids,
                 .tokens = layer.tokens,
                 .top_k = layer.top_k,
                 .experts = layer.experts,
                 .slots_per_token = Divisor(std::max(layer.top_k, 1))} {
    routing_.offsets = indices(layer.experts);
    routing_.rows = indices(layer.slots());
    if (routing_.few() || layer.device == PLUMB_HOST) return;
    routing_.ranks = indices(layer.slots());
    routing_.counts = indices(routing_.line_of(layer.experts).value());
    routing_.starts = indices(routing_.line_of(layer.experts).value());
  }

  [[nodiscard]] std::size_t bytes() const { return arena_.bytes(); }
  [[nodiscard]] const Routing& routing() const { return routing_; }

  /// A matrix of x's type with a row for each slot.
  Operand padded_rows(std::int64_t width) {
    const std::int64_t pitch = round_up<8>(width).value();
    const auto place = arena_.add<std::byte, kAlign>(layer_.slots() * pitch * size_of(layer_.x.type));
    return {.address = memory_[place].address(), .row_stride = pitch, .col_stride = 1, .type = layer_.x.type};
  }

  /// d [slots, n] = a [slots, k] times b [experts, k, n].
  [[nodiscard]] GroupedProblem by_rows(const Operand& a, const Operand& b, const Operand& d, std::int64_t n,
                                       std::int64_t k, const Operand& bias = {}, const Scaling& scaling = {}) const {
    GroupedProblem problem = grouped(Grouping::split_m, a, b, d, layer_.slots(), n, k);
    problem.whole.output.bias = bias;
    problem.whole.b_scaling = scaling;
    return problem;
  }

  /// d [experts, m, n] = the transpose of a [slots, m] times b [slots, n], over each expert's rows.
  [[nodiscard]] GroupedProblem over_rows(const Operand& a, const Operand& b, const Operand& d, std::int64_t m,
                                         std::int64_t n) const {
    return grouped(Grouping::split_k, a.transposed(), b, d, m, n, layer_.slots());
  }

  /// Nothing, if nobody wants the result.
  std::optional<Product> product(const GroupedProblem& problem, bool wanted = true) {
    if (!wanted || problem.whole.empty()) return std::nullopt;
    const std::size_t bytes = backend_.workspace_size(problem);
    const auto place = arena_.add<std::byte, kAlign>(static_cast<std::int64_t>(bytes));
    return Product{problem, raw_pointer(memory_[place]), bytes};
  }

 private:
  static constexpr int kAlign = 256;

  Indices indices(std::int64_t count) { return memory_[arena_.add<int, 16>(count)]; }

  [[nodiscard]] GroupedProblem grouped(Grouping grouping, const Operand& a, const Operand& b, const Operand& d,
                                       std::int64_t m, std::int64_t n, std::int64_t k) const {
    return {.whole = {.batch = layer_.experts,
                      .m = m,
                      .n = n,
                      .k = k,
                      .a = tidied(a, m, k),
                      .b = tidied(b, k, n),
                      .output = {.d = tidied(d, m, n)},
                      .options = layer_.options,
                      .device = layer_.device},
            .grouping = grouping,
            .data = routing_.offsets.address()};
  }

  const Layer& layer_;
  const Backend& backend_;
  Arena<kAlign> arena_;
  BoundArena<Space::global, kAlign> memory_;
  Routing routing_;
};

class Forward {
 public:
  Forward(const Layer& layer, const Backend& backend, Planner& planner) {
    const int hidden = layer.hidden;
    const std::int64_t inner = layer.gate.width;
    const Operand rows = planner.padded_rows(hidden);  // First x, and then the experts' results.
    const Operand gated = planner.padded_rows(inner);
    gather_ = {planner.routing(), layer.x, rows, hidden};
    combine_ = {planner.routing(), rows, layer.weights, layer.y, hidden};
    if (layer.slots() == 0) return;

    const auto first_into = [&](const Operand& d) {
      return planner.by_rows(rows, layer.gate_up.transposed(), d, 2 * inner, hidden, layer.gate_up_bias,
                             layer.gate_up_scaling);
    };
    const bool keeps = layer.pre_activation.present();
    const Operand unwritten{.row_stride = round_up<8>(2 * inner).value(), .col_stride = 1, .type = layer.x.type};
    GroupedProblem first = first_into(keeps ? layer.pre_activation : unwritten);
    first.gate = {layer.gate.order, layer.gate.function, tidied(gated, layer.slots(), inner)};
    if (!backend.fuses_gate(first)) {
      gate_ = {layer.gate, keeps ? layer.pre_activation : planner.padded_rows(2 * inner), gated, layer.slots()};
      first = first_into(gate_->pre_activation);
    }
    first_ = planner.product(first);
    second_ = planner.product(
        planner.by_rows(gated, layer.down.transposed(), rows, hidden, inner, layer.down_bias, layer.down_scaling));
  }

  void run(const Backend& backend) const {
    if (gather_.routing.slots() > 0) {
      backend.sort(gather_.routing);
      backend.run(gather_);
      run_experts(backend);
    }
    if (combine_.routing.tokens > 0) backend.run(combine_);
  }

 private:
  void run_experts(const Backend& backend) const {
    backend.run(*first_);
    if (gate_) backend.run(*gate_);
    backend.run(*second_);
  }

  Gather gather_;
  std::optional<Product> first_, second_;
  std::optional<GateForward> gate_;
  Combine combine_;
};

/// It sorts again, which takes microseconds, so that the forward need keep only the pre-activation.
class Backward {
 public:
  Backward(const Layer& layer, const Backend& /*backend*/, Planner& planner) {
    const Gradients& wanted = *layer.gradients;
    const int hidden = layer.hidden;
    const std::int64_t inner = layer.gate.width;
    const bool through_gate = wanted.x.present() || wanted.gate_up.present() || wanted.gate_up_bias.present();
    const bool any_bias = wanted.gate_up_bias.present() || wanted.down_bias.present();

    const Operand rows = planner.padded_rows(hidden);  // First y's gradient, then x, and then x's gradient.
    const Operand gated = planner.padded_rows(inner);
    const Operand pre = through_gate ? planner.padded_rows(2 * inner) : Operand{};
    const Operand factors = any_bias ? planner.padded_rows(kFactorColumns) : Operand{};
    const auto bias_gradient = [&](int column, const Operand& terms, const Operand& d, std::int64_t width) {
      Operand factor = factors;
      factor.address = factors.address_of(0, 0, column);
      return planner.product(planner.over_rows(factor, terms, d, 1, width), d.present());
    };

    gather_y_ = {planner.routing(), wanted.y, rows, hidden};
    gated_ = planner.product(planner.by_rows(rows, layer.down, gated, inner, hidden),
                             through_gate || wanted.weights.present());
    gate_ = {.routing = planner.routing(),
             .gate = layer.gate,
             .pre_activation = layer.pre_activation,
             .weights = layer.weights,
             .down_bias = wanted.weights.present() ? layer.down_bias : Operand{},
             .padded_y_gradient = rows,
             .y_width = hidden,
             .padded_gated = gated,
             .pre_gradient = pre,
             .weight_gradient = wanted.weights,
             .padded_factors = factors};
    down_ = planner.product(planner.over_rows(rows, gated, wanted.down, hidden, inner), wanted.down.present());
    down_bias_ = bias_gradient(kWeightColumn, rows, wanted.down_bias, hidden);
    gate_up_bias_ = bias_gradient(kOneColumn, pre, wanted.gate_up_bias, 2 * inner);
    if (wanted.gate_up.present() && layer.slots() > 0) gather_x_ = {planner.routing(), layer.x, rows, hidden};
    gate_up_ =
        planner.product(planner.over_rows(pre, rows, wanted.gate_up, 2 * inner, hidden), wanted.gate_up.present());
    x_ = planner.product(planner.by_rows(pre, layer.gate_up, rows, hidden, 2 * inner), wanted.x.present());
    if (wanted.x.present() && layer.tokens > 0) combine_ = {planner.routing(), rows, {}, wanted.x, hidden};
  }

  /// Without slots the weights' gradients are still written, as zeros.
  void run(const Backend& backend) const {
    const auto run_those_present = [&](const auto&... steps) { ((steps ? backend.run(*steps) : void()), ...); };
    backend.sort(gather_y_.routing);
    backend.run(gather_y_);
    run_those_present(gated_);
    if (gate_.routing.slots() > 0) backend.run(gate_);
    run_those_present(down_, down_bias_, gate_up_bias_, gather_x_, gate_up_, x_, combine_);
  }

 private:
  Gather gather_y_;
  GateBackward gate_;
  std::optional<Gather> gather_x_;
  std::optional<Product> gated_, down_, down_bias_, gate_up_bias_, gate_up_, x_;
  std::optional<Combine> combine_;
};

/// Calls `use` with the pass's steps and the bytes that they need.
auto with_plan(const Layer& layer, const Backend& backend, void* workspace, const auto& use) {
  Planner planner(layer, backend, workspace);
  if (layer.gradients) {
    const Backward pass(layer, backend, planner);
    return use(pass, planner.bytes());
  }
  const Forward pass(layer, backend, planner);
  return use(pass, planner.bytes());
}

}  // namespace

std::size_t workspace_size(const Layer& layer, const Backend& backend) {
  return with_plan(layer, backend, nullptr, [](const auto& /*pass*/, std::size_t bytes) { return bytes; });
}

void run(const Layer& layer, const Backend& backend, void* workspace, std::size_t workspace_bytes) {
  with_plan(layer, backend, workspace, [&](const auto& pass, std::size_t bytes) {
    if (workspace_bytes < bytes)
      refuse("workspace_bytes is ", workspace_bytes, ", but the layer needs all that was queried: ", bytes);
    pass.run(backend);
  });
}

}  // namespace plumb::detail::moe
