// A layer's forward pass: sort, the first product with its gate, the second product, and the weighted sum.
#include <optional>

#include "plan/layer_pass.hpp"
#include "plan/routes.hpp"

namespace plumb::detail::moe {
namespace {

struct FirstResults {
  Input gated;
  bool fused;  ///< The product applied the gate itself.
};

class Forward : public Pass {
 public:
  using Pass::Pass;

  void add() {
    const Rows rows = take_rows(hidden_);  // First x, and then the experts' results.
    const Rows gated = take_rows(inner_);
    const bool fused = layer_.slots() > 0 && (add_rounded_products(rows, gated) || add_products(rows, gated));
    add_combine({routing_,
                 rows,
                 layer_.weights,
                 {layer_.y, hidden_},
                 hidden_,
                 {fused ? layer_.pre_activation : Operand{}, 2 * inner_},
                 2 * layer_.gate.width});
  }

 private:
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

  /// A layer may stream 16-bit weights even where that takes more workspace.
  void add_forward_product(const Problem& problem) {
    if (problem.quantized() || !add_streamed(planner_, problem)) add_product(planner_, problem);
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

  [[nodiscard]] Problem second_product(const Input& gated, const Rows& rows) const {
    return by_rows(gated, layer_.down.transposed(), rows, hidden_, inner_, layer_.down_bias, layer_.down_scaling);
  }

  /// Whether the first applies the gate itself.
  bool add_products(const Rows& rows, const Rows& gated) {
    const bool in_place =
        layer_.input_format == Format::none &&
        (add_streamed_product(rows, gated) || add_picking_product(layer_.x, rows.chunks.first.as<int>(), gated));
    auto [results, fused] = in_place ? FirstResults{{gated}, true} : add_first_product(rows, gated);
    if (!results.scaling.present()) results = quantized(layer_.input_format, gated, layer_.slots(), inner_);
    add_forward_product(second_product(results, rows));
    return fused;
  }

  /// Both products of so few rows that the kernels for 16-bit inputs are faster, on the values that FP8 stands for.
  bool add_rounded_products(const Rows& rows, const Rows& gated) {
    if (layer_.input_format == Format::none) return false;
    const Problem first = gated_product({rows}, gated);
    const bool in_tiles = prefers_narrow_tiles(planner_, first);
    if (!in_tiles && !streams_beside_fp8(first)) return false;
    const bool routes = !in_tiles && layer_.slots() <= stream::kMostSlots;
    const auto multiply = [&](const Problem& problem, const Routing* routing = nullptr) {
      return in_tiles ? add_product(planner_, problem) : add_streamed(planner_, problem, routing);
    };
    const auto from_tokens = [&] {
      // The list is dead by the time that `gated` is written: only a Permute step reads it.
      return add_rounding_to_fp8(planner_, layer_.x, rows, layer_.tokens, hidden_) &&
             (in_tiles ? add_picking_product(rows, gated.chunks.first.as<int>(), gated) : multiply(first, &routing_));
    };
    const auto from_slots = [&] {
      add_sort();
      add_gather(layer_.x, rows);
      return add_rounding_to_fp8(planner_, rows, rows, layer_.slots(), hidden_) && multiply(first);
    };
    return planner_.try_to([&] {
      return (routes ? from_tokens() : (in_tiles && planner_.try_to(from_tokens)) || from_slots()) &&
             add_rounding_to_fp8(planner_, gated, gated, layer_.slots(), inner_) &&
             multiply(second_product({gated}, rows));
    });
  }

  /// With the fewest slots it needs no step before it.
  bool add_streamed_product(const Rows& rows, const Rows& gated) {
    if (layer_.slots() <= stream::kMostSlots && add_streamed(planner_, gated_product({layer_.x}, gated), &routing_))
      return true;
    return planner_.try_to([&] {
      add_sort();
      add_gather(layer_.x, rows);
      return add_streamed(planner_, gated_product({rows}, gated));
    });
  }

  /// The product follows a list of each row's token. With few slots a copy is free, since its kernel sorts too.
  bool add_picking_product(const Operand& tokens, Indices list, const Rows& gated) {
    Problem problem = gated_product({tokens}, gated);
    problem.a = tokens;
    problem.groups.picks = list.address();
    // Tokens that needed a copy of their own would be taken for as many as the slots.
    const bool permutes = is_aligned_along_k(lines_of_a(problem)) && permutes_rows(planner_, problem);
    if (routing_.few() || (problem.quantized() && !permutes)) return false;
    return planner_.try_to([&] {
      add_sort_with({.routing = routing_, .row_tokens = list});
      return add_product(planner_, problem);
    });
  }

  /// Its results are the second product's FP8 rows. Their codes take the place of `gated`.
  std::optional<Input> add_quantizing_product(const Input& input, const Rows& gated) {
    const Format own = row_of(layer_.down_scaling.format).partner;
    const Format format = layer_.input_format == Format::none ? own : layer_.input_format;
    if (format != Format::fp8_1x128 || !is_fp8(layer_.gate_up_scaling.format)) return std::nullopt;
    Input codes{{gated.address, 0, inner_, 1, DType::e4m3}};
    const bool added = planner_.try_to([&] {
      codes.scaling = take_scales(format, layer_.slots(), inner_);
      Problem problem = gated_product(input, codes.rows);
      problem.gate.scales = codes.scaling.scales.address;
      problem.gate.scale_pitch = codes.scaling.scales.col_stride;
      return add_product(planner_, problem);
    });
    return added ? std::optional(codes) : std::nullopt;
  }

  /// From a copy of each slot's token.
  FirstResults add_first_product(const Rows& rows, const Rows& gated) {
    const Input input = add_first_input(rows);
    if (const auto codes = add_quantizing_product(input, gated)) return {*codes, true};
    if (add_product(planner_, gated_product(input, gated))) return {{gated}, true};
    const Rows pre(layer_.pre_activation.present() ? layer_.pre_activation : take_rows(2 * inner_), inner_);
    add_forward_product(first_product(input, pre));
    add_by_warps(ApplyGate{layer_.gate, pre, gated, layer_.slots()}, layer_.slots(), segments_of(inner_), pre.whole);
    return {{gated}, false};
  }
};

}  // namespace

void add_forward(Planner& planner, const Layer& layer) { Forward(planner, layer).add(); }

}  // namespace plumb::detail::moe
