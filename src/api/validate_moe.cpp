#include "api/validate_moe.hpp"

#include <algorithm>
#include <cmath>

#include "api/checks.hpp"
#include "api/read_struct.hpp"
#include "problem/refuse.hpp"

namespace plumb::detail::moe {
namespace {

constexpr OperandNames kGateUpNames{"gate_up", "gate_up_scaling", "gate_up_scaling.scales",
                                    "gate_up_scaling.global_scale", "gate_up_zero_points"};
constexpr OperandNames kDownNames{"down", "down_scaling", "down_scaling.scales", "down_scaling.global_scale",
                                  "down_zero_points"};

enum class Types : std::uint8_t { like_x, like_x_or_fp32 };

/// What one argument must be.
struct Form {
  const char* shape;
  std::int64_t batch, rows, cols;

  void require(const char* name, const plumb_matrix& matrix) const {
    if (matrix.batch == batch && matrix.rows == rows && matrix.cols == cols) return;
    const plumb_matrix wanted{.batch = batch, .rows = rows, .cols = cols};
    refuse(name, " has shape ", Shape{matrix}, "; it must be ", shape, ", which is ", Shape{wanted});
  }
};

class Forms {
 public:
  explicit Forms(const plumb_moe_args& args) : Forms(args.x, args.topk_weights.cols, args.down.batch, args.down.cols) {}

  [[nodiscard]] Operand needed(const char* name, const plumb_matrix& matrix, const Form& form,
                               Types types = Types::like_x) const {
    const bool or_fp32 = types == Types::like_x_or_fp32 && type_ != PLUMB_F32;
    if (matrix.dtype != type_ && (!or_fp32 || matrix.dtype != PLUMB_F32)) {
      refuse(name, " has type ", TypeName{matrix.dtype}, "; it must have x's type, ", TypeName{type_},
             or_fp32 ? ", or FP32" : "");
    }
    form.require(name, matrix);
    return to_operand(name, matrix);
  }

  [[nodiscard]] Operand optional(const char* name, const plumb_matrix& matrix, const Form& form,
                                 Types types = Types::like_x) const {
    return present(matrix) || matrix.data != nullptr ? needed(name, matrix, form, types) : Operand{};
  }

  [[nodiscard]] Operand expert_weights(const OperandNames& names, const plumb_matrix& codes,
                                       const plumb_scaling& scaling, const Form& form) const {
    if (checked_format(names, codes, scaling) == Format::none) return needed(names.codes, codes, form);
    if (type_ == PLUMB_F32) refuse("x has type FP32; beside a quantised ", names.codes, " it must be BF16 or FP16");
    form.require(names.codes, codes);
    return to_operand(names.codes, as_bytes(codes));
  }

  Form tokens, choices, gate_up, down, gate_up_bias, down_bias, pre_activation;

 private:
  Forms(const plumb_matrix& x, std::int64_t top_k, std::int64_t experts, std::int64_t inner)
      : tokens{"[1, T, H]", 1, x.rows, x.cols},
        choices{"[1, T, k]", 1, x.rows, top_k},
        gate_up{"[E, 2 I, H]", experts, 2 * inner, x.cols},
        down{"[E, H, I]", experts, x.cols, inner},
        gate_up_bias{"[E, 1, 2 I]", experts, 1, 2 * inner},
        down_bias{"[E, 1, H]", experts, 1, x.cols},
        pre_activation{"[1, T k, 2 I]", 1, x.rows * top_k, 2 * inner},
        type_(x.dtype) {}

  std::int32_t type_;
};

/// Kernels count slots, and the segments of all rows, in 32 bits.
void check_extents(const plumb_moe_args& args) {
  constexpr std::int64_t kWidthLimit = 1 << 24, kSlotLimit = 1 << 28, kElementLimit = std::int64_t{1} << 37;
  const auto within = [](std::int64_t extent, std::int64_t limit) { return extent >= 1 && extent <= limit; };
  const plumb_matrix &x = args.x, &down = args.down, &weights = args.topk_weights;
  if (x.rows < 0 || x.rows > kSlotLimit || !within(x.cols, kWidthLimit))
    refuse("x has shape ", Shape{x}, "; T must be from 0 to 2^28, and H from 1 to 2^24");
  if (!within(down.batch, kExpertLimit) || !within(down.cols, kWidthLimit))
    refuse("down has shape ", Shape{down}, "; E must be from 1 to ", kExpertLimit, ", and I from 1 to 2^24");
  if (weights.cols < 0 || weights.cols > kSlotLimit || x.rows * weights.cols > kSlotLimit)
    refuse("topk_weights has shape ", Shape{weights}, "; k and T times k must be from 0 to 2^28");
  const std::int64_t rows = std::max(x.rows * std::max<std::int64_t>(weights.cols, 1), std::min(x.cols, 2 * down.cols));
  if (rows * std::max(x.cols, 2 * down.cols) > kElementLimit) {
    refuse("x has shape ", Shape{x}, ", k is ", weights.cols, " and down has shape ", Shape{down},
           "; no product of two of T k, H and 2 I may pass 2^37");
  }
}

GateShape to_gate(const plumb_moe_args& args) {
  if (args.gate_order < PLUMB_GATE_FIRST || args.gate_order > PLUMB_INTERLEAVED)
    refuse("gate_order is ", args.gate_order, "; it must be a plumb_gate_order, from 1 to ", int{PLUMB_INTERLEAVED});
  if (!has_row(kActivations, args.activation) || !kActivations[args.activation].gates)
    refuse("activation is ", args.activation, "; it must be PLUMB_SILU or PLUMB_GELU_TANH");
  if (!std::isfinite(args.alpha)) refuse("alpha is ", args.alpha, "; it must be finite");
  if (!std::isfinite(args.up_offset)) refuse("up_offset is ", args.up_offset, "; it must be finite");
  if (std::isnan(args.limit) || args.limit <= 0) refuse("limit is ", args.limit, "; it must be positive");

  // (1 + tanh(z)) / 2 is sigmoid(2 z).
  constexpr float kGeluLinear = 1.5957691216F, kGeluCubic = 0.044715F * kGeluLinear;
  const bool gelu = args.activation == PLUMB_GELU_TANH;
  static_assert(int{PLUMB_GATE_FIRST} == static_cast<int>(GateOrder::gate_first) &&
                int{PLUMB_INTERLEAVED} == static_cast<int>(GateOrder::interleaved));
  return {.order = static_cast<GateOrder>(args.gate_order),
          .function = {.linear = args.alpha * (gelu ? kGeluLinear : 1),
                       .cubic = gelu ? args.alpha * args.alpha * args.alpha * kGeluCubic
                                     : std::copysign(kSiluCubic, args.alpha),
                       .limit = args.limit,
                       .up_offset = args.up_offset},
          .width = static_cast<int>(args.down.cols)};
}

/// The ids as floats of their size, which lie in memory as they do.
plumb_matrix id_matrix(const plumb_moe_args& args) {
  return {.data = args.topk_ids,
          .dtype = args.id_bytes == 4 ? PLUMB_F32 : PLUMB_F64,
          .batch = 1,
          .rows = args.x.rows,
          .cols = args.topk_weights.cols,
          .row_stride = args.id_row_stride,
          .col_stride = args.id_col_stride};
}

Ids to_ids(const plumb_moe_args& args) {
  if (args.id_bytes != 4 && args.id_bytes != 8) refuse("id_bytes is ", args.id_bytes, "; it must be 4 or 8");
  if (reinterpret_cast<std::uintptr_t>(args.topk_ids) % args.id_bytes != 0)
    refuse("topk_ids is at ", args.topk_ids, "; its address must be a multiple of ", args.id_bytes);
  const Operand ids = to_operand("topk_ids", id_matrix(args));
  return {ids.address, ids.row_stride, ids.col_stride, static_cast<int>(args.id_bytes)};
}

/// After the weights' formats have been checked.
Format to_input_format(const plumb_moe_args& args) {
  if (args.input_format == PLUMB_UNQUANTIZED) return Format::none;
  if (args.input_format != PLUMB_FP8_ROW)
    refuse("input_format is ", args.input_format, "; it must be PLUMB_UNQUANTIZED or PLUMB_FP8_ROW");
  for (const auto& [name, format] :
       {std::pair{"gate_up", args.gate_up_scaling.format}, {"down", args.down_scaling.format}}) {
    if (is_in(format, kW4a8Weights)) continue;
    refuse("input_format is fp8_row and ", name, " is ", kFormats[format].name, "; both weights must then be ",
           Names{kFormats, kW4a8Weights});
  }
  return Format::fp8_row;
}

/// All but y.
Layer to_layer(const plumb_moe_args& args) {
  check_device(args.device);
  check_sm_limit(args.sm_limit);
  require_float_type("x", args.x);
  check_extents(args);
  const Forms forms(args);
  return {.tokens = static_cast<int>(args.x.rows),
          .top_k = static_cast<int>(args.topk_weights.cols),
          .experts = static_cast<int>(args.down.batch),
          .hidden = static_cast<int>(args.x.cols),
          .gate = to_gate(args),
          .ids = to_ids(args),
          .x = forms.needed("x", args.x, forms.tokens),
          .weights = forms.needed("topk_weights", args.topk_weights, forms.choices, Types::like_x_or_fp32),
          .gate_up = forms.expert_weights(kGateUpNames, args.gate_up, args.gate_up_scaling, forms.gate_up),
          .down = forms.expert_weights(kDownNames, args.down, args.down_scaling, forms.down),
          .gate_up_bias = forms.optional("gate_up_bias", args.gate_up_bias, forms.gate_up_bias),
          .down_bias = forms.optional("down_bias", args.down_bias, forms.down_bias),
          .pre_activation = forms.optional("pre_activation", args.pre_activation, forms.pre_activation),
          .gate_up_scaling = to_scaling(kGateUpNames, args.gate_up, args.gate_up_scaling, args.gate_up_zero_points),
          .down_scaling = to_scaling(kDownNames, args.down, args.down_scaling, args.down_zero_points),
          .input_format = to_input_format(args),
          .options = {.sm_limit = args.sm_limit, .pdl = args.pdl != 0, .batch_invariant = args.batch_invariant != 0},
          .device = args.device};
}

Gradients to_gradients(const plumb_moe_args& args, const plumb_moe_gradients& given) {
  for (const auto& [name, scaling] : {std::pair{"gate_up", &args.gate_up_scaling}, {"down", &args.down_scaling}}) {
    if (scaling->format != PLUMB_UNQUANTIZED) refuse(name, " is quantised; such a layer has no backward");
  }
  if (!present(args.pre_activation))
    refuse("pre_activation is absent; the backward reads what the forward wrote there");
  if (present(given.gate_up_bias) && !present(args.gate_up_bias))
    refuse("gradients.gate_up_bias is given, but the layer has no gate_up_bias");
  if (present(given.down_bias) && !present(args.down_bias))
    refuse("gradients.down_bias is given, but the layer has no down_bias");
  const Forms forms(args);
  constexpr Types kAny = Types::like_x_or_fp32;
  return {.y = forms.needed("gradients.y", given.y, forms.tokens),
          .x = forms.optional("gradients.x", given.x, forms.tokens),
          .weights = forms.optional("gradients.topk_weights", given.topk_weights, forms.choices, kAny),
          .gate_up = forms.optional("gradients.gate_up", given.gate_up, forms.gate_up, kAny),
          .down = forms.optional("gradients.down", given.down, forms.down, kAny),
          .gate_up_bias = forms.optional("gradients.gate_up_bias", given.gate_up_bias, forms.gate_up_bias, kAny),
          .down_bias = forms.optional("gradients.down_bias", given.down_bias, forms.down_bias, kAny),
          .overwrite_pre_activation = given.overwrite_pre_activation != 0};
}

plumb_moe_args read_moe_args(const plumb_moe_args* given) {
  constexpr std::size_t kFirstReleaseSize = offsetof(plumb_moe_args, sm_limit) + sizeof(std::int32_t);
  return read_struct("args", "plumb_moe_args", given, plumb_moe_defaults(), kFirstReleaseSize,
                     ", which plumb_moe_defaults() sets");
}

plumb_moe_gradients read_gradients(const plumb_moe_gradients* given) {
  constexpr std::size_t kFirstReleaseSize = offsetof(plumb_moe_gradients, down_bias) + sizeof(plumb_matrix);
  return read_struct("gradients", "plumb_moe_gradients", given, {}, kFirstReleaseSize);
}

}  // namespace

Call::Call(const plumb_moe_args* args) : args_(read_moe_args(args)), layer_(to_layer(args_)) {
  const Forms forms(args_);
  layer_.y = forms.needed("y", args_.y, forms.tokens);
}

Call::Call(const plumb_moe_args* args, const plumb_moe_gradients* gradients)
    : args_(read_moe_args(args)), gradients_(read_gradients(gradients)), layer_(to_layer(args_)) {
  layer_.gradients = to_gradients(args_, gradients_);
}

/// What is read comes before what is written.
void Call::add(const Region& region, bool written) {
  if (region.bytes.element_bytes == 0) return;
  for (const Region& other : std::span(regions_).first(written ? region_count_ : 0))
    require_apart(region, other, "what the layer writes must share no memory with another argument");
  regions_.at(region_count_++) = region;
}

std::span<const Region> Call::checked_regions(const void* workspace, std::size_t workspace_bytes) {
  const auto read = [&](const char* name, const plumb_matrix& matrix, const Operand& operand) {
    add(region(name, matrix, operand), false);
  };
  const auto read_weights = [&](const OperandNames& names, const plumb_matrix& codes, const Operand& operand,
                                const plumb_scaling& given, const Scaling& scaling) {
    read(names.codes, as_bytes(codes), operand);
    read(names.global, given.global_scale, scaling.global);
    add(scales_region(names, given, scaling), false);
  };
  const auto write = [&](const char* name, const plumb_matrix& matrix, const Operand& operand) {
    require_distinct_elements(name, matrix, operand);
    add(region(name, matrix, operand), true);
  };
  region_count_ = 0;
  read("x", args_.x, layer_.x);
  read("topk_ids", id_matrix(args_), to_operand("topk_ids", id_matrix(args_)));
  read("topk_weights", args_.topk_weights, layer_.weights);
  read_weights(kGateUpNames, args_.gate_up, layer_.gate_up, args_.gate_up_scaling, layer_.gate_up_scaling);
  read_weights(kDownNames, args_.down, layer_.down, args_.down_scaling, layer_.down_scaling);
  read(kGateUpNames.zero_points, args_.gate_up_zero_points, layer_.gate_up_scaling.zero_points);
  read(kDownNames.zero_points, args_.down_zero_points, layer_.down_scaling.zero_points);
  read("gate_up_bias", args_.gate_up_bias, layer_.gate_up_bias);
  read("down_bias", args_.down_bias, layer_.down_bias);
  if (const auto& gradients = layer_.gradients) {
    read("gradients.y", gradients_.y, gradients->y);
    if (gradients->overwrite_pre_activation)
      write("pre_activation", args_.pre_activation, layer_.pre_activation);
    else
      read("pre_activation", args_.pre_activation, layer_.pre_activation);
    write("gradients.x", gradients_.x, gradients->x);
    write("gradients.topk_weights", gradients_.topk_weights, gradients->weights);
    write("gradients.gate_up", gradients_.gate_up, gradients->gate_up);
    write("gradients.down", gradients_.down, gradients->down);
    write("gradients.gate_up_bias", gradients_.gate_up_bias, gradients->gate_up_bias);
    write("gradients.down_bias", gradients_.down_bias, gradients->down_bias);
  } else {
    write("pre_activation", args_.pre_activation, layer_.pre_activation);
    write("y", args_.y, layer_.y);
  }
  add(workspace_region(workspace, workspace_bytes), true);
  return std::span(regions_).first(region_count_);
}

}  // namespace plumb::detail::moe
