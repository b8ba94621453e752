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

/// The memory of a weight gradient, for matrices of padded rows that are dead before it is written.
class Loan {
 public:
  Loan(const Layer& layer, const Operand& gradient, std::int64_t rows, std::int64_t cols)
      : layer_(layer), memory_(gradient.address) {
    const std::int64_t count = layer.experts * rows * cols;
    const std::int64_t last = (layer.experts - 1) * gradient.batch_stride + (rows - 1) * gradient.row_stride +
                              (cols - 1) * gradient.col_stride;
    const bool solid = (gradient.batch_stride | gradient.row_stride | gradient.col_stride) >= 0 && last + 1 == count;
    if (gradient.present() && solid) bytes_ = count * size_of(gradient.type);
  }

  /// All of them, or nothing.
  template <class... Widths>
  std::optional<std::array<Rows, sizeof...(Widths)>> take(Widths... widths) {
    Memory rest = memory_;
    const std::array matrices{padded_rows(rest, layer_, widths)...};
    if (std::cmp_greater(rest.bytes(), bytes_)) return std::nullopt;
    memory_ = rest;
    return matrices;
  }

 private:
  const Layer& layer_;
  Memory memory_;
  std::int64_t bytes_ = -1;
};

// A copy is made once, and a gather is repeated for every tile of I, which slows a product by about a tenth.
constexpr int kWidestToGatherX = 768;
constexpr int kWidestToGatherY = 256;     // Its copy serves two products.
constexpr int kLeastRowsToGatherY = 256;  // In the mean group. With fewer, writing down's gradient by rows costs more.

/// In the mean group. With fewer, the gate's own kernel takes less time than those that list the rows and add the dots.
constexpr int kLeastRowsToDifferentiate = 64;

constexpr int kLeastHiddenToHalve = 1024;  // Narrower halves would leave their product few tiles.

/// What the backward's products do themselves.
struct Fusions {
  bool gate = false, gathers_y = false, gathers_x = false;
};

/// A row for each slot. With `picks`, it is the one that they name.
struct Picked {
  Operand rows;
  std::uintptr_t picks = 0;
};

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
    if (routing_.spans() == 0 || on_host()) return;
    routing_.ranks = indices(layer.slots());
    routing_.counts = indices(routing_.line_of(layer.experts).value());
    routing_.starts = indices(routing_.line_of(layer.experts).value());
  }

  void add_forward() {
    const Rows rows = take_rows(hidden_);  // First x, and then the experts' results.
    const Rows gated = take_rows(inner_);
    bool fused = layer_.slots() > 0 && add_rounded_products(rows, gated);
    if (layer_.slots() > 0 && !fused) {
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
    const bool through_down = through_gate || wanted.weights.present();
    const Rows kept(layer_.pre_activation, inner_);
    const bool in_place = wanted.overwrite_pre_activation && kept.whole;
    const Fusions fused = through_down ? fusions_for(wanted, in_place) : Fusions{};

    Loan of_gate_up(layer_, wanted.gate_up, 2 * inner_, hidden_);
    const auto in_down = fused.gathers_x || in_place
                             ? std::nullopt
                             : Loan(layer_, wanted.down, hidden_, inner_).take(2 * inner_, hidden_);
    const auto rows_of = [&](std::int64_t width, bool may_borrow) {
      const auto lent = may_borrow && !in_down ? of_gate_up.take(width) : std::nullopt;
      return lent ? lent->front() : take_rows(width);
    };
    // A copy of x is then all that needs workspace, and it is made in halves.
    const bool halves_x = in_place && !fused.gathers_x && hidden_ >= kLeastHiddenToHalve && layer_.slots() > 0 &&
                          Loan(of_gate_up).take(hidden_, inner_);
    const Rows y_rows = rows_of(hidden_, fused.gathers_x || halves_x);
    const Rows x_rows = in_down ? in_down->back() : y_rows;  // First x's gradient, and then x unless it is halved.
    const Rows gated = rows_of(inner_, true);
    Rows pre;
    if (through_gate) pre = in_down ? in_down->front() : (in_place ? kept : take_rows(2 * inner_));
    const Operand factors =
        wanted.gate_up_bias.present() || wanted.down_bias.present() ? take_rows(kFactorColumns) : Rows{};

    Gather lists{.routing = routing_};
    if (fused.gathers_x || fused.gathers_y) lists.row_tokens = planner_.memory.take<int, 16>(layer_.slots());
    GateBackward between{.routing = routing_,
                         .gate = layer_.gate,
                         .pre_activation = kept,
                         .weights = layer_.weights,
                         .down_bias = {wanted.weights.present() ? layer_.down_bias : Operand{}, hidden_},
                         .padded_y_gradient = y_rows,
                         .y_width = hidden_,
                         .padded_gated = gated,
                         .pre_gradient = pre,
                         .weight_gradient = wanted.weights,
                         .padded_factors = factors};
    if (fused.gate) {
      const auto parts = static_cast<int>(ceil_div(inner_, GateGradient::kDotColumns));
      lists.weights = layer_.weights;
      lists.row_weights = planner_.memory.take<float>(layer_.slots());
      lists.row_slots = planner_.memory.take<int, 16>(layer_.slots());
      between.dots = {rows_of(2 * parts, true).chunks.first.as<float>(), parts, lists.row_slots};  // Two halves each.
    }
    const Picked y = fused.gathers_y ? Picked{wanted.y, lists.row_tokens.address()} : Picked{y_rows};
    const auto add_down_gradients = [&] {
      if (fused.gathers_y) add_sum_over_rows(gated, y, wanted.down.transposed(), inner_, hidden_);
      if (!fused.gathers_y) add_sum_over_rows(y_rows, {gated}, wanted.down, hidden_, inner_);
      add_sum_over_rows(factors.from(0, 0, kWeightColumn), y, wanted.down_bias, 1, hidden_);
    };

    const bool lists_apart = (fused.gate || fused.gathers_x) && !routing_.few();  // They would slow a long copy.
    lists_apart ? add_sort_with(lists) : add_sort();
    if (!fused.gathers_y) add_gather(wanted.y, y_rows, lists_apart ? Gather{} : lists);
    if (fused.gate) add_gate_gradient(y, between, lists);
    if (through_down && !fused.gate) add_unless_empty(by_rows({y_rows}, layer_.down, gated, inner_, hidden_));
    add_gate_backward(between);
    if (!in_down) add_down_gradients();
    add_sum_over_rows(factors.from(0, 0, kOneColumn), {pre}, wanted.gate_up_bias, 1, 2 * inner_);
    if (wanted.x.present()) {
      add_unless_empty(by_rows({pre}, layer_.gate_up, x_rows, hidden_, 2 * inner_));
      add_combine({routing_, x_rows, {}, {wanted.x, hidden_}, hidden_});
    }
    if (fused.gathers_x) {
      add_sum_over_rows(pre, {layer_.x, lists.row_tokens.address()}, wanted.gate_up, 2 * inner_, hidden_);
    } else if (wanted.gate_up.present()) {
      const int width = halves_x ? round_up<256>(ceil_div(hidden_, 2)).value() : hidden_;
      add_gate_up_gradient(pre, halves_x ? take_rows(width) : x_rows, width, wanted.gate_up);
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
    add_sort();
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
  /// False if no kernel can follow b's picks.
  bool add_sum_over_rows(const Operand& a, const Picked& b, const Operand& d, std::int64_t m, std::int64_t n) {
    Problem problem = grouped(Grouping::split_k, a.transposed(), b.rows, d, m, n, layer_.slots());
    problem.groups.picks = b.picks;
    return !d.present() || problem.empty() || add_product(planner_, problem);
  }

  /// Copies `width` columns of x at a time to `copy`.
  void add_gate_up_gradient(const Rows& pre, const Rows& copy, int width, const Operand& gradient) {
    for (int first = 0; first < hidden_; first += width) {
      const int columns = std::min(width, hidden_ - first);
      if (layer_.slots() > 0)
        add_gather({.routing = routing_,
                    .tokens = {layer_.x.from(0, 0, first), columns},
                    .padded_rows = copy,
                    .width = columns});
      Operand part = gradient;
      part.address = gradient.address_of(0, 0, first);
      add_sum_over_rows(pre, {copy}, part, 2 * inner_, columns);
    }
  }

  /// dY W_down, with the part of `step` that differentiates the gate. False if no kernel can do both.
  bool add_gate_gradient(const Picked& y, const GateBackward& step, const Gather& lists) {
    const auto chunks_of = [&](const Rows& rows) { return ChunkRows::of(rows, layer_.slots()); };
    const auto pre_activation = chunks_of(step.pre_activation), gated = chunks_of(step.padded_gated);
    const auto pre_gradient = step.pre_gradient.present() ? chunks_of(step.pre_gradient) : ChunkRows{};
    if (!pre_activation || !gated || !pre_gradient || inner_ % 8 != 0) return false;
    const GateShape& gate = layer_.gate;
    const bool interleaved = gate.order == GateOrder::interleaved;
    const GateGradient gradient{.pre_activation = *pre_activation,
                                .pre_gradient = *pre_gradient,
                                .gated = *gated,
                                .row_weights = lists.row_weights,
                                .dots = step.dots.first,
                                .rows = layer_.slots(),
                                .chunks = {gate.first_gate() / 8, interleaved ? 1 : gate.first_up() / 8},
                                .function = gate.function,
                                .type = layer_.x.type,
                                .plain_swiglu = gate.function == GateFunction{},
                                .interleaved = interleaved,
                                .writes_pre_gradient = step.pre_gradient.present()};
    Problem problem = by_rows({y.rows}, layer_.down, step.padded_gated, inner_, hidden_);
    problem.groups.picks = y.picks;
    return !problem.empty() && add_grouped_in_place(planner_, problem, &gradient);
  }

  /// Tries each, on matrices like those that the plan will have.
  Fusions fusions_for(const Gradients& wanted, bool in_place) {
    if (planner_.target.arch != Arch::sm90 || layer_.slots() == 0 || hidden_ == 0 || inner_ == 0) return {};
    Fusions fused;
    planner_.try_to([&] {
      const Rows kept(layer_.pre_activation, inner_), gated = take_rows(inner_), pre = take_rows(2 * inner_);
      const GateBackward step{.pre_activation = kept, .padded_gated = gated, .pre_gradient = pre};
      const std::uintptr_t picks = routing_.rows.address();
      const bool gate_pays = layer_.slots() >= kLeastRowsToDifferentiate * layer_.experts;
      fused.gate = (gate_pays || layer_.options.batch_invariant) && add_gate_gradient({take_rows(hidden_)}, step, {});
      const bool has_bias = layer_.down_bias.present() || wanted.down_bias.present();
      const bool y_pays = inner_ <= kWidestToGatherY && layer_.slots() >= kLeastRowsToGatherY * layer_.experts;
      fused.gathers_y = fused.gate && y_pays && !has_bias && !routing_.few() &&
                        add_gate_gradient({wanted.y, picks}, step, {}) &&
                        add_sum_over_rows(gated, {wanted.y, picks}, wanted.down.transposed(), inner_, hidden_);
      fused.gathers_x =
          inner_ <= kWidestToGatherX && wanted.gate_up.present() &&
          add_sum_over_rows(in_place ? kept : pre, {layer_.x, picks}, wanted.gate_up, 2 * inner_, hidden_);
      return false;
    });
    return fused;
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

  /// Both products of so few rows that the kernels for 16-bit inputs are faster, on the values that FP8 stands for.
  bool add_rounded_products(const Rows& rows, const Rows& gated) {
    if (layer_.input_format == Format::none) return false;
    const Problem first = gated_product({rows}, gated);
    const bool on_half_sms = runs_on_half_sms(planner_, first);
    if (!on_half_sms && !streams_beside_fp8(first)) return false;
    const bool routes = !on_half_sms && layer_.slots() <= stream::kMostSlots;
    const auto multiply = [&](const Problem& problem, const Routing* routing) {
      return on_half_sms ? add_product(planner_, problem) : add_streamed(planner_, problem, routing);
    };
    return planner_.try_to([&] {
      if (!routes) {
        add_sort();
        add_gather(layer_.x, rows);
      }
      return add_rounding_to_fp8(planner_, routes ? layer_.x : rows, rows, routes ? layer_.tokens : layer_.slots(),
                                 hidden_) &&
             multiply(first, routes ? &routing_ : nullptr) &&
             add_rounding_to_fp8(planner_, gated, gated, layer_.slots(), inner_) &&
             multiply(by_rows({gated}, layer_.down.transposed(), rows, hidden_, inner_, layer_.down_bias,
                              layer_.down_scaling),
                      nullptr);
    });
  }

  /// With the fewest slots it needs no step before it.
  bool add_streamed_product(const Rows& rows, const Rows& gated) {
    if (layer_.input_format != Format::none) return false;
    if (layer_.slots() <= stream::kMostSlots && add_streamed(planner_, gated_product({layer_.x}, gated), &routing_))
      return true;
    return planner_.try_to([&] {
      add_sort();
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
    problem.groups.picks = rows.address;
    return planner_.try_to([&] {
      add_sort_with({.routing = routing_, .row_tokens = rows.chunks.first.as<int>()});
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
    if (on_host() || routing_.spans() > 0) {
      planner_.add(SortBySpans{by_warps(Sort{routing_}, layer_.experts), planner_.blocks_for(routing_.spans())});
    } else if (routing_.by_experts()) {
      add_sort_with({.routing = routing_});
    }
  }

  /// A whole sort of more than few slots, which also writes the lists that `job` names.
  void add_sort_with(const Gather& job) {
    if (routing_.by_experts() && !on_host()) return add_by_warps(job, (layer_.experts + 1) * kWarps);
    add_sort();
    add_by_warps(job, ceil_div(layer_.slots(), 32));
  }

  void add_gather(const Gather& job) {
    add_by_warps(job, layer_.slots() + (routing_.few() ? layer_.experts : 0), 1, job.tokens.whole);
  }

  /// `job` names the lists that are written on the way.
  void add_gather(const Operand& tokens, const Rows& to, Gather job = {}) {
    job.routing = routing_;
    job.tokens = {tokens, hidden_};
    job.padded_rows = to;
    job.width = hidden_;
    add_gather(job);
  }

  void add_combine(const Combine& job) {
    add_by_warps(job, layer_.tokens, segments_of(hidden_), job.tokens.whole && job.unfinished.whole);
  }

  void add_gate_backward(const GateBackward& job) {
    if (!job.only_adds_dots()) {
      add_by_warps(job, layer_.slots(), 1, job.pre_activation.whole && job.down_bias.whole);
    } else if (job.weight_gradient.present()) {
      add_by_warps(job, ceil_div(layer_.slots(), 32));
    }
  }

  Planner& planner_;
  const Layer& layer_;
  const int hidden_ = layer_.hidden;
  const std::int64_t inner_ = layer_.gate.width;
  Routing routing_;
};

/// A set-up reads only the offsets, so later ones can move into the first one's launch.
void join_set_ups(Steps& steps) {
  SetUpGroups* first = nullptr;
  std::size_t next = 0;  // The place after those that have been joined.
  for (std::size_t index = 0; index < steps.size(); ++index) {
    auto* const step = std::get_if<SetUpGroups>(&steps[index]);
    if (step == nullptr || !step->kernels.hopper || step->general() || step->problem.groups.splits > 1) continue;
    if (first == nullptr || first->joined + 1 == kMostJoinedSetUps) {
      first = step;
      next = index + 1;
      continue;
    }
    step->prefetch = {};
    ++first->joined;
    for (std::size_t place = index; place > next; --place) std::swap(steps[place], steps[place - 1]);
    ++next;
  }
}

}  // namespace
}  // namespace moe

Plan plan(const moe::Layer& layer, const Target& target, Workspace workspace) {
  Plan result;
  Planner planner(result, target, layer.options, workspace);
  moe::LayerPlanner passes(planner, layer);
  layer.gradients ? passes.add_backward(*layer.gradients) : passes.add_forward();
  if (target.arch == Arch::sm90 && layer.options.sm_limit == 0 && !planner.reuses_memory())
    moe::join_set_ups(result.steps);
  return result;
}

}  // namespace plumb::detail
