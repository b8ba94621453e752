#include "plan/moe.hpp"

#include <algorithm>
#include <array>
#include <utility>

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

/// Hands out memory at any address. A size query may plan at address 0.
class Scratch {
 public:
  explicit Scratch(std::uintptr_t address) : memory_(unsafe_assume<std::byte, Space::global>(address)) {}

  [[nodiscard]] std::size_t bytes() const { return arena_.bytes(); }

  auto block(std::int64_t bytes) { return memory_[arena_.add<std::byte, kAlign>(bytes)]; }
  Indices indices(std::int64_t count) { return memory_[arena_.add<int, 16>(count)]; }

  /// A matrix of x's type with a row for each slot.
  Operand padded_rows(const Layer& layer, std::int64_t width) {
    const std::int64_t pitch = round_up<8>(width).value();
    const std::uintptr_t address = block(layer.slots() * pitch * size_of(layer.x.type)).address();
    return {.address = address, .row_stride = pitch, .col_stride = 1, .type = layer.x.type};
  }

 private:
  static constexpr int kAlign = 256;

  Arena<kAlign> arena_;
  BoundArena<Space::global, kAlign> memory_;
};

/// Matrices of padded rows in the memory of a weight gradient, if that is large enough and has no gaps.
template <class... Widths>
auto borrow(const Layer& layer, const Operand& gradient, std::int64_t rows, std::int64_t cols, Widths... widths) {
  Scratch loan(gradient.address);
  const std::array matrices{loan.padded_rows(layer, widths)...};
  const std::int64_t count = layer.experts * rows * cols;
  const std::int64_t last =
      (layer.experts - 1) * gradient.batch_stride + (rows - 1) * gradient.row_stride + (cols - 1) * gradient.col_stride;
  const bool solid = (gradient.batch_stride | gradient.row_stride | gradient.col_stride) >= 0 && last + 1 == count;
  const bool fits = gradient.present() && solid && std::cmp_less_equal(loan.bytes(), count * size_of(gradient.type));
  return fits ? std::optional(matrices) : std::nullopt;
}

/// Describes a pass's products, and hands out its workspace.
class Planner {
 public:
  Planner(const Layer& layer, const Backend& backend, void* workspace)
      : layer_(layer),
        backend_(backend),
        workspace_(reinterpret_cast<std::uintptr_t>(workspace)),
        routing_{.ids = layer.ids,
                 .tokens = layer.tokens,
                 .top_k = layer.top_k,
                 .experts = layer.experts,
                 .slots_per_token = Divisor(std::max(layer.top_k, 1))} {
    routing_.offsets = workspace_.indices(layer.experts);
    routing_.rows = workspace_.indices(layer.slots());
    if (routing_.few() || layer.device == PLUMB_HOST) return;
    routing_.ranks = workspace_.indices(layer.slots());
    routing_.counts = workspace_.indices(routing_.line_of(layer.experts).value());
    routing_.starts = workspace_.indices(routing_.line_of(layer.experts).value());
  }

  [[nodiscard]] std::size_t bytes() const { return workspace_.bytes(); }
  [[nodiscard]] const Routing& routing() const { return routing_; }

  Operand padded_rows(std::int64_t width) { return workspace_.padded_rows(layer_, width); }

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
    return Product{problem, raw_pointer(workspace_.block(static_cast<std::int64_t>(bytes))), bytes};
  }

 private:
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
  Scratch workspace_;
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
    if (backend.fuses_gate(first)) {
      combine_.unfinished = layer.pre_activation;
      combine_.unfinished_width = 2 * layer.gate.width;
      gather_in_product(backend, first);
    } else {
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
  /// With few slots the copy is free, since its kernel sorts too.
  /// The list of tokens takes the copy's place, so that the workspace is the same either way.
  void gather_in_product(const Backend& backend, GroupedProblem& first) {
    GroupedProblem from_x = first;
    from_x.whole.a = gather_.tokens;
    if (gather_.routing.few() || !backend.fuses_gather(from_x)) return;
    gather_.row_tokens = unsafe_assume<int, Space::global, 16>(std::exchange(gather_.padded_rows, {}).address);
    first = from_x;
    first.a_rows = gather_.row_tokens.address();
  }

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
/// The weight gradient that is written last lends its memory to matrices that are dead by then.
class Backward {
 public:
  Backward(const Layer& layer, const Backend& /*backend*/, Planner& planner) {
    const Gradients& wanted = *layer.gradients;
    const int hidden = layer.hidden;
    const std::int64_t inner = layer.gate.width;
    const bool through_gate = wanted.x.present() || wanted.gate_up.present() || wanted.gate_up_bias.present();
    const bool any_bias = wanted.gate_up_bias.present() || wanted.down_bias.present();

    const auto in_down = borrow(layer, wanted.down, hidden, inner, 2 * inner, hidden);
    const auto in_gate_up = borrow(layer, wanted.gate_up, 2 * inner, hidden, inner);
    down_last_ = in_down.has_value();
    const Operand y_rows = planner.padded_rows(hidden);
    const Operand x_rows = in_down ? in_down->back() : y_rows;  // First x, and then its gradient.
    const Operand gated = in_gate_up && !in_down ? in_gate_up->front() : planner.padded_rows(inner);
    Operand pre;
    if (through_gate) pre = in_down ? in_down->front() : planner.padded_rows(2 * inner);
    const Operand factors = any_bias ? planner.padded_rows(kFactorColumns) : Operand{};
    const auto bias_gradient = [&](int column, const Operand& terms, const Operand& d, std::int64_t width) {
      Operand factor = factors;
      factor.address = factors.address_of(0, 0, column);
      return planner.product(planner.over_rows(factor, terms, d, 1, width), d.present());
    };

    gather_y_ = {planner.routing(), wanted.y, y_rows, hidden};
    gated_ = planner.product(planner.by_rows(y_rows, layer.down, gated, inner, hidden),
                             through_gate || wanted.weights.present());
    gate_ = {.routing = planner.routing(),
             .gate = layer.gate,
             .pre_activation = layer.pre_activation,
             .weights = layer.weights,
             .down_bias = wanted.weights.present() ? layer.down_bias : Operand{},
             .padded_y_gradient = y_rows,
             .y_width = hidden,
             .padded_gated = gated,
             .pre_gradient = pre,
             .weight_gradient = wanted.weights,
             .padded_factors = factors};
    down_ = planner.product(planner.over_rows(y_rows, gated, wanted.down, hidden, inner), wanted.down.present());
    down_bias_ = bias_gradient(kWeightColumn, y_rows, wanted.down_bias, hidden);
    gate_up_bias_ = bias_gradient(kOneColumn, pre, wanted.gate_up_bias, 2 * inner);
    if (wanted.gate_up.present() && layer.slots() > 0) gather_x_ = {planner.routing(), layer.x, x_rows, hidden};
    gate_up_ =
        planner.product(planner.over_rows(pre, x_rows, wanted.gate_up, 2 * inner, hidden), wanted.gate_up.present());
    x_ = planner.product(planner.by_rows(pre, layer.gate_up, x_rows, hidden, 2 * inner), wanted.x.present());
    if (wanted.x.present() && layer.tokens > 0) combine_ = {planner.routing(), x_rows, {}, wanted.x, hidden};
  }

  /// Without slots the weights' gradients are still written, as zeros.
  void run(const Backend& backend) const {
    const auto run_those_present = [&](const auto&... steps) { ((steps ? backend.run(*steps) : void()), ...); };
    backend.sort(gather_y_.routing);
    backend.run(gather_y_);
    run_those_present(gated_);
    if (gate_.routing.slots() > 0) backend.run(gate_);
    if (!down_last_) run_those_present(down_, down_bias_);
    run_those_present(gate_up_bias_, gather_x_, gate_up_, x_, combine_);
    if (down_last_) run_those_present(down_, down_bias_);
  }

 private:
  Gather gather_y_;
  GateBackward gate_;
  std::optional<Gather> gather_x_;
  std::optional<Product> gated_, down_, down_bias_, gate_up_bias_, gate_up_, x_;
  std::optional<Combine> combine_;
  bool down_last_ = false;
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
