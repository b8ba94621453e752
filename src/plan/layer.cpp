// A mixture-of-experts layer as steps, which are the same for every back end but for what its products can fuse.
#include <array>
#include <optional>
#include <utility>

#include "plan/routes.hpp"

namespace plumb::detail {
namespace moe {
namespace {

/// As validation would leave it.
Operand tidied(Operand operand, std::int64_t rows, std::int64_t cols) {
  if (rows == 0 || cols == 0) return {.type = operand.type};
  if (rows == 1) operand.row_stride = 0;
  if (cols == 1) operand.col_stride = 0;
  return operand;
}

/// A matrix of x's type with a row for each slot.
Rows padded_rows(Memory& memory, const Layer& layer, std::int64_t width) {
  const std::int64_t pitch = round_up<8>(width).value();
  const auto first = memory.take<std::byte, 256>(layer.slots() * pitch * size_of(layer.x.type));
  return {{.address = first.address(), .row_stride = pitch, .col_stride = 1, .type = layer.x.type}, pitch};
}

/// Matrices of padded rows in the memory of a weight gradient, if that is large enough and has no gaps.
template <class... Widths>
auto borrow(const Layer& layer, const Operand& gradient, std::int64_t rows, std::int64_t cols, Widths... widths) {
  Memory loan(gradient.address);
  const std::array matrices{padded_rows(loan, layer, widths)...};
  const std::int64_t count = layer.experts * rows * cols;
  const std::int64_t last =
      (layer.experts - 1) * gradient.batch_stride + (rows - 1) * gradient.row_stride + (cols - 1) * gradient.col_stride;
  const bool solid = (gradient.batch_stride | gradient.row_stride | gradient.col_stride) >= 0 && last + 1 == count;
  const bool fits = gradient.present() && solid && std::cmp_less_equal(loan.bytes(), count * size_of(gradient.type));
  return fits ? std::optional(matrices) : std::nullopt;
}

/// What a product multiplies its weights by.
struct Input {
  Operand rows;
  Scaling scaling;
};

class LayerPlanner {
 public:
  LayerPlanner(Planner& planner, const Layer& layer)
      : planner_(planner),
        layer_(layer),
        routing_{.ids = layer.ids,
                 .tokens = layer.tokens,
                 .top_k = layer.top_k,
                 .experts = layer.experts,
                 .slots_per_token = Divisor(std::max(layer.top_k, 1))} {
    const auto indices = [&](std::int64_t count) { return planner.memory.take<int, 16>(count); };
    routing_.offsets = indices(layer.experts);
    routing_.rows = indices(layer.slots());
    if (routing_.few() || on_host()) return;
    routing_.ranks = indices(layer.slots());
    routing_.counts = indices(routing_.line_of(layer.experts).value());
    routing_.starts = indices(routing_.line_of(layer.experts).value());
  }

  void add_forward() {
    const Rows rows = take_rows(hidden_);  // First x, and then the experts' results.
    const Rows gated = take_rows(inner_);
    bool fused = false;
    if (layer_.slots() > 0) {
      add_sort();
      fused = add_streamed_product(rows, gated) || add_gathering_product(rows, gated) || add_first_product(rows, gated);
      const Input input = quantized(layer_.input_format, gated, layer_.slots(), inner_);
      add_forward_product(
          by_rows(input, layer_.down.transposed(), rows, hidden_, inner_, layer_.down_bias, layer_.down_scaling));
    }
    add_combine({routing_,
                 rows,
                 layer_.weights,
                 {layer_.y, hidden_},
                 hidden_,
                 {fused ? layer_.pre_activation : Operand{}, 2 * inner_},
                 2 * layer_.gate.width});
  }

  /// It sorts again, which takes microseconds, so that the forward need keep only the pre-activation. The weight
  /// gradient that is written last lends its memory to matrices that are dead by then. Without slots the weights'
  /// gradients are still written, as zeros.
  void add_backward(const Gradients& wanted) {
    const bool through_gate = wanted.x.present() || wanted.gate_up.present() || wanted.gate_up_bias.present();
    const auto in_down = borrow(layer_, wanted.down, hidden_, inner_, 2 * inner_, hidden_);
    const auto in_gate_up = borrow(layer_, wanted.gate_up, 2 * inner_, hidden_, inner_);
    const Rows y_rows = take_rows(hidden_);
    const Rows x_rows = in_down ? in_down->back() : y_rows;  // First x, and then its gradient.
    const Rows gated = in_gate_up && !in_down ? in_gate_up->front() : take_rows(inner_);
    const Rows kept(layer_.pre_activation, inner_);
    const bool in_place = wanted.overwrite_pre_activation && kept.whole;
    Rows pre;
    if (through_gate) pre = in_down ? in_down->front() : (in_place ? kept : take_rows(2 * inner_));
    const Operand factors =
        wanted.gate_up_bias.present() || wanted.down_bias.present() ? take_rows(kFactorColumns) : Rows{};

    const auto add_down_gradients = [&] {
      add_sum_over_rows(y_rows, gated, wanted.down, hidden_, inner_);
      add_sum_over_rows(factors.from(0, 0, kWeightColumn), y_rows, wanted.down_bias, 1, hidden_);
    };
    add_sort();
    add_gather(wanted.y, y_rows);
    if (through_gate || wanted.weights.present())
      add_unless_empty(by_rows({y_rows}, layer_.down, gated, inner_, hidden_));
    add_gate_backward({.routing = routing_,
                       .gate = layer_.gate,
                       .pre_activation = kept,
                       .weights = layer_.weights,
                       .down_bias = {wanted.weights.present() ? layer_.down_bias : Operand{}, hidden_},
                       .padded_y_gradient = y_rows,
                       .y_width = hidden_,
                       .padded_gated = gated,
                       .pre_gradient = pre,
                       .weight_gradient = wanted.weights,
                       .padded_factors = factors});
    if (!in_down) add_down_gradients();
    add_sum_over_rows(factors.from(0, 0, kOneColumn), pre, wanted.gate_up_bias, 1, 2 * inner_);
    if (wanted.gate_up.present() && layer_.slots() > 0) add_gather(layer_.x, x_rows);
    add_sum_over_rows(pre, x_rows, wanted.gate_up, 2 * inner_, hidden_);
    if (wanted.x.present()) {
      add_unless_empty(by_rows({pre}, layer_.gate_up, x_rows, hidden_, 2 * inner_));
      add_combine({routing_, x_rows, {}, {wanted.x, hidden_}, hidden_});
    }
    if (in_down) add_down_gradients();
  }

 private:
  [[nodiscard]] bool on_host() const { return planner_.target.arch == Arch::host; }
  Rows take_rows(std::int64_t width) { return padded_rows(planner_.memory, layer_, width); }

  // ---- Quantised inputs

  /// FP32 scales, as the FP8 kernels read them fastest.
  Scaling take_scales(Format format, std::int64_t count, std::int64_t width) {
    const std::int64_t pitch = round_up<4>(count).value(), cols = scale_cols(format, width);
    const std::uintptr_t first = planner_.memory.take<float>(pitch * cols).address();
    return {.scales = tidied({first, 0, 1, pitch, DType::f32}, count, cols), .format = format};
  }

  Input quantized(Format format, const Operand& values, std::int64_t count, std::int64_t width) {
    if (format == Format::none) return {values};
    const std::int64_t pitch = round_up<16>(width).value();
    const Operand codes{planner_.memory.take<std::byte, 256>(count * pitch).address(), 0, pitch, 1, DType::e4m3};
    const Input input{tidied(codes, count, width), take_scales(format, count, width)};
    add_conversion(planner_, {.rows = count,
                              .k = width,
                              .values = tidied(values, count, width),
                              .codes = input.rows,
                              .scaling = input.scaling});
    return input;
  }

  /// Each slot's token, in `rows`. If they are to be FP8, a GPU quantises each token once, and gathers its codes.
  Input add_first_input(const Rows& rows) {
    const Format partner = row_of(layer_.gate_up_scaling.format).partner;
    const bool product_quantizes = !is_fp8(partner) || has_few_rows_to_stream(first_product({rows}, rows));
    const Format format = product_quantizes ? layer_.input_format : partner;
    if (format == Format::none || on_host() || hidden_ % 16 != 0) {
      add_gather(layer_.x, rows);
      return quantized(layer_.input_format, rows, layer_.slots(), hidden_);
    }
    const Input tokens = quantized(format, layer_.x, layer_.tokens, hidden_);
    const Input slots{{rows.address, 0, hidden_, 1, DType::e4m3}, take_scales(format, layer_.slots(), hidden_)};
    const int pairs = hidden_ / 2;  // The gather moves two codes as if they were a value.
    const auto in_pairs = [&](const Input& x) { return Rows({x.rows.address, 0, pairs, 1, layer_.x.type}, pairs); };
    add_gather({.routing = routing_,
                .tokens = in_pairs(tokens),
                .padded_rows = in_pairs(slots),
                .width = pairs,
                .token_scales = tokens.scaling.scales,
                .row_scales = slots.scaling.scales,
                .scale_cols = static_cast<int>(scale_cols(format, hidden_))});
    return slots;
  }

  // ---- Products

  [[nodiscard]] Problem grouped(Grouping grouping, const Operand& a, const Operand& b, const Operand& d, std::int64_t m,
                                std::int64_t n, std::int64_t k) const {
    return {.batch = layer_.experts,
            .m = m,
            .n = n,
            .k = k,
            .a = tidied(a, m, k),
            .b = tidied(b, k, n),
            .output = {.d = tidied(d, m, n)},
            .options = layer_.options,
            .device = layer_.device,
            .groups = {.grouping = grouping, .data = routing_.offsets.address()}};
  }

  /// d [slots, n] = a [slots, k] times b [experts, k, n].
  [[nodiscard]] Problem by_rows(const Input& a, const Operand& b, const Operand& d, std::int64_t n, std::int64_t k,
                                const Operand& bias = {}, const Scaling& scaling = {}) const {
    Problem problem = grouped(Grouping::split_m, a.rows, b, d, layer_.slots(), n, k);
    problem.output.bias = bias;
    problem.a_scaling = a.scaling;
    problem.b_scaling = scaling;
    return problem;
  }

  /// A layer may stream 16-bit weights even where that takes more workspace.
  void add_forward_product(const Problem& problem) {
    if (problem.quantized() || !add_streamed(planner_, problem)) add_product(planner_, problem);
  }

  void add_unless_empty(const Problem& problem) {
    if (!problem.empty()) add_product(planner_, problem);
  }

  /// d [experts, m, n], if it is wanted, = the transpose of a [slots, m] times b [slots, n], over each expert's rows.
  void add_sum_over_rows(const Operand& a, const Operand& b, const Operand& d, std::int64_t m, std::int64_t n) {
    if (d.present()) add_unless_empty(grouped(Grouping::split_k, a.transposed(), b, d, m, n, layer_.slots()));
  }

  [[nodiscard]] Problem first_product(const Input& rows, const Operand& d) const {
    return by_rows(rows, layer_.gate_up.transposed(), d, 2 * inner_, hidden_, layer_.gate_up_bias,
                   layer_.gate_up_scaling);
  }

  [[nodiscard]] Problem gated_product(const Input& rows, const Operand& gated) const {
    const Operand unwritten{.row_stride = round_up<8>(2 * inner_).value(), .col_stride = 1, .type = layer_.x.type};
    Problem problem = first_product(rows, layer_.pre_activation.present() ? layer_.pre_activation : unwritten);
    problem.gate = {layer_.gate.order, layer_.gate.function, tidied(gated, layer_.slots(), inner_)};
    return problem;
  }

  /// With the fewest slots it needs no step before it.
  bool add_streamed_product(const Rows& rows, const Rows& gated) {
    if (layer_.input_format != Format::none) return false;
    if (layer_.slots() <= stream::kMostSlots && add_streamed(planner_, gated_product({layer_.x}, gated), &routing_))
      return true;
    return planner_.try_to([&] {
      add_gather(layer_.x, rows);
      return add_streamed(planner_, gated_product({rows}, gated));
    });
  }

  /// With few slots the copy is free, since its kernel sorts too. The list of tokens takes the copy's place, so that
  /// the workspace is the same either way.
  bool add_gathering_product(const Rows& rows, const Rows& gated) {
    if (routing_.few() || layer_.gate_up_scaling.present()) return false;
    Problem problem = gated_product({rows}, gated);
    problem.a = layer_.x;
    problem.groups.a_rows = rows.address;
    return planner_.try_to([&] {
      add_by_warps(Gather{.routing = routing_, .row_tokens = rows.chunks.first.as<int>()},
                   ceil_div(layer_.slots(), 32));
      return add_product(planner_, problem);
    });
  }

  /// Whether the product applies the gate itself.
  bool add_first_product(const Rows& rows, const Rows& gated) {
    const Input input = add_first_input(rows);
    if (add_product(planner_, gated_product(input, gated))) return true;
    const Rows pre(layer_.pre_activation.present() ? layer_.pre_activation : take_rows(2 * inner_), inner_);
    add_forward_product(first_product(input, pre));
    add_by_warps(ApplyGate{layer_.gate, pre, gated, layer_.slots()}, layer_.slots(), segments_of(inner_), pre.whole);
    return false;
  }

  // ---- The other steps

  [[nodiscard]] int segments_of(std::int64_t width) const {
    return static_cast<int>(ceil_div(width, 32 * 16 / size_of(layer_.x.type)));
  }

  /// With a warp for each segment of each line.
  template <class Job>
  [[nodiscard]] ByWarps<Job> by_warps(const Job& job, int lines, int segments = 1, bool whole = true) const {
    constexpr int kMostBlocks = 1 << 20;  // A warp's next item must fit in 31 bits.
    const Access halves = whole ? Access::half_chunks : Access::half_elements;
    return {job, lines * segments, Divisor(segments),
            planner_.blocks_for(ceil_div(lines * segments, kWarps), kMostBlocks),
            layer_.x.type == DType::f32 ? Access::float_elements : halves};
  }

  template <class Job>
  void add_by_warps(const Job& job, int lines, int segments = 1, bool whole = true) {
    if (lines > 0) planner_.add(by_warps(job, lines, segments, whole));
  }

  /// The offsets and rows are ready only after the first Gather that follows.
  void add_sort() {
    if (on_host() || !routing_.few())
      planner_.add(SortBySpans{by_warps(Sort{routing_}, layer_.experts), planner_.blocks_for(routing_.spans())});
  }

  void add_gather(const Gather& job) {
    add_by_warps(job, layer_.slots() + (routing_.few() ? layer_.experts : 0), 1, job.tokens.whole);
  }

  void add_gather(const Operand& tokens, const Rows& to) { add_gather({routing_, {tokens, hidden_}, to, hidden_}); }

  void add_combine(const Combine& job) {
    add_by_warps(job, layer_.tokens, segments_of(hidden_), job.tokens.whole && job.unfinished.whole);
  }

  void add_gate_backward(const GateBackward& job) {
    add_by_warps(job, layer_.slots(), 1, job.pre_activation.whole && job.down_bias.whole);
  }

  Planner& planner_;
  const Layer& layer_;
  const int hidden_ = layer_.hidden;
  const std::int64_t inner_ = layer_.gate.width;
  Routing routing_;
};

}  // namespace
}  // namespace moe

Plan plan(const moe::Layer& layer, const Target& target, Workspace workspace) {
  Plan result;
  Planner planner(result, target, layer.options, workspace);
  moe::LayerPlanner passes(planner, layer);
  layer.gradients ? passes.add_backward(*layer.gradients) : passes.add_forward();
  return result;
}

}  // namespace plumb::detail
