// A layer's backward pass.
#include <array>
#include <optional>
#include <utility>

#include "plan/layer_pass.hpp"

namespace plumb::detail::moe {
namespace {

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

/// Unlike Operand::from(), it keeps every matrix.
Operand columns_from(Operand x, int first) {
  x.address = x.address_of(0, 0, first);
  return x;
}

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

class Backward : public Pass {
 public:
  using Pass::Pass;

  /// It sorts again, which takes microseconds, so that the forward need keep only the pre-activation. The weight
  /// gradient that is written last lends its memory to matrices that are dead by then. Without slots the weights'
  /// gradients are still written, as zeros.
  void add(const Gradients& wanted) {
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
    // If nothing is copied, x's gradient is made in halves instead, unless the loan holds it whole.
    const bool halves_gradient =
        fused.gathers_x && fused.gathers_y && hidden_ >= kLeastHiddenToHalve && !Loan(of_gate_up).take(hidden_);
    const int half = round_up<256>(ceil_div(hidden_, 2)).value();
    const Rows y_rows = rows_of(halves_gradient ? half : hidden_, fused.gathers_x || halves_x);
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
    if (wanted.x.present()) add_x_gradient(pre, x_rows, halves_gradient ? half : hidden_, wanted.x);
    if (fused.gathers_x) {
      add_sum_over_rows(pre, {layer_.x, lists.row_tokens.address()}, wanted.gate_up, 2 * inner_, hidden_);
    } else if (wanted.gate_up.present()) {
      add_gate_up_gradient(pre, halves_x ? take_rows(half) : x_rows, halves_x ? half : hidden_, wanted.gate_up);
    }
    if (in_down) add_down_gradients();
  }

 private:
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

  /// `width` columns at a time, whose rows for each slot pass through `rows`.
  void add_x_gradient(const Rows& pre, const Rows& rows, int width, const Operand& gradient) {
    for (int first = 0; first < hidden_; first += width) {
      const int columns = std::min(width, hidden_ - first);
      add_unless_empty(by_rows({pre}, columns_from(layer_.gate_up, first), rows, columns, 2 * inner_));
      add_combine({routing_, rows, {}, {columns_from(gradient, first), columns}, columns});
    }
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
      add_sum_over_rows(pre, {copy}, columns_from(gradient, first), 2 * inner_, columns);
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

  void add_gate_backward(const GateBackward& job) {
    if (!job.only_adds_dots()) {
      add_by_warps(job, layer_.slots(), 1, job.pre_activation.whole && job.down_bias.whole);
    } else if (job.weight_gradient.present()) {
      add_by_warps(job, ceil_div(layer_.slots(), 32));
    }
  }
};

}  // namespace

void add_backward(Planner& planner, const Layer& layer, const Gradients& wanted) {
  Backward(planner, layer).add(wanted);
}

}  // namespace plumb::detail::moe
