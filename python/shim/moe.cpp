// The functions that plumb/_ops/moe.py calls.
#include "plumb/moe.h"

#include <cmath>
#include <memory>

#include "call.hpp"
#include "quantized.hpp"

namespace plumb::detail::python {
namespace {

/// A call's values are a stream, these arrays, in the backward the gradients, and the options. The backward has y's
/// gradient in y's place.
enum LayerValue { kY = 1, kScratch, kPreActivation, kX, kIds, kWeights, kGateUp, kDown, kGateUpBias, kDownBias, kEnd };
enum GradientValue { kOfX = kEnd, kOfWeights, kOfGateUp, kOfDown, kOfGateUpBias, kOfDownBias };
enum LayerOption {
  kGate,
  kGateOrder,
  kGateAlpha,
  kLimit,
  kUpOffset,
  kLayerPdl,
  kLayerSmLimit,
  kInvariant,
  kInputFormat,
  kLayerOptions
};

plumb_activation read_gate(ffi::AnyView value) {
  const auto name = value.as<ffi::String>();
  if (!name) fail(kTypeError, "activation must be a string");
  if (*name == "swiglu") return PLUMB_SILU;
  if (*name == "geglu_tanh") return PLUMB_GELU_TANH;
  fail(kValueError, "activation is '", *name, "'; it must be 'swiglu' or 'geglu_tanh'");
}

plumb_gate_order read_gate_order(ffi::AnyView value) {
  const auto name = value.as<ffi::String>();
  if (!name) fail(kTypeError, "gate_order must be a string");
  if (*name == "gate_first") return PLUMB_GATE_FIRST;
  if (*name == "up_first") return PLUMB_UP_FIRST;
  if (*name == "interleaved") return PLUMB_INTERLEAVED;
  fail(kValueError, "gate_order is '", *name, "'; it must be 'gate_first', 'up_first' or 'interleaved'");
}

plumb_format read_input_format(ffi::AnyView value) {
  if (value == nullptr) return PLUMB_UNQUANTIZED;
  const auto name = value.as<ffi::String>();
  if (!name) fail(kTypeError, "input_format must be a string or None");
  if (*name == "fp8_row") return PLUMB_FP8_ROW;
  fail(kValueError, "input_format is '", *name, "'; it must be 'fp8_row' or None");
}

void require_rank(const Array& array, int rank, const char* form) {
  if (array.rank() != rank) fail(kValueError, array.name, " has shape ", to_text(array.shape), "; it must be ", form);
}

void require_shape(const Array& array, std::initializer_list<std::int64_t> shape, const char* form) {
  if (std::ranges::equal(array.shape, shape)) return;
  fail(kValueError, array.name, " has shape ", to_text(array.shape), "; it must be ", form, ", which is ",
       to_text(shape));
}

/// [E, N] as [E, 1, N].
plumb_matrix as_biases(plumb_matrix rows) {
  return {rows.data, rows.dtype, rows.rows, 1, rows.cols, rows.row_stride, 0, rows.col_stride};
}

class LayerCall {
 public:
  explicit LayerCall(ffi::PackedArgs values) : values_(values), x_(read_array("x", values[kX])) {
    if (!x_.holds_values()) fail(kTypeError, "x is ", x_.type_name(), "; it must be bfloat16, float16 or float32");
    require_rank(x_, 2, "[T, H]");
    args_.x = as_matrix(x_);
    args_.device = x_.device;
    read_routing();
    read_experts();
    read_settings(values.Slice(values.size() - kLayerOptions));
    args_.pre_activation = optional("pre_activation", kPreActivation);
  }

  std::int64_t forward() {
    const Array y = read_array("out", values_[kY]);
    require_shape(y, {x_.shape[0], x_.shape[1]}, "[T, H]");
    require_like_x(y);
    args_.y = as_matrix(y);
    std::size_t bytes = 0;
    check(plumb_moe_workspace_size(&args_, &bytes));
    return launch(bytes, [&](void* workspace, std::size_t size, void* stream) {
      check(plumb_moe(&args_, workspace, size, stream));
    });
  }

  std::int64_t backward(bool is_last) {
    args_.input_format = PLUMB_UNQUANTIZED;  // Gradients pass straight through the rounding.
    const char* name = "a gradient";
    const plumb_moe_gradients gradients{.size = sizeof gradients,
                                        .y = optional(name, kY),
                                        .x = optional(name, kOfX),
                                        .topk_weights = optional(name, kOfWeights),
                                        .gate_up = optional(name, kOfGateUp),
                                        .down = optional(name, kOfDown),
                                        .gate_up_bias = as_biases(optional(name, kOfGateUpBias)),
                                        .down_bias = as_biases(optional(name, kOfDownBias)),
                                        .overwrite_pre_activation = is_last};
    std::size_t bytes = 0;
    check(plumb_moe_backward_workspace_size(&args_, &gradients, &bytes));
    return launch(bytes, [&](void* workspace, std::size_t size, void* stream) {
      check(plumb_moe_backward(&args_, &gradients, workspace, size, stream));
    });
  }

 private:
  std::int64_t launch(std::size_t bytes, const auto& call) const {
    if (x_.device == PLUMB_HOST) {
      call(std::make_unique_for_overwrite<std::byte[]>(bytes).get(), bytes, nullptr);
      return 0;
    }
    return with_workspace_and_stream(values_, x_.device, read_workspace(values_[kScratch], x_), bytes, call);
  }

  /// For arrays that Python made, which the library checks.
  plumb_matrix optional(const char* name, int index) const {
    const auto array = read_optional_array(name, values_[index]);
    return array ? as_matrix(*array) : plumb_matrix{};
  }

  void require_like_x(const Array& array) const {
    require_same_device(array, x_);
    if (array.type == x_.type) return;
    fail(kTypeError, array.name, " is ", array.type_name(), "; it must be x's type, ", x_.type_name());
  }

  void read_routing() {
    const Array ids = read_array("topk_ids", values_[kIds]);
    const Array weights = read_array("topk_weights", values_[kWeights]);
    if (ids.type != DLDataType{kDLInt, 32, 1} && ids.type != DLDataType{kDLInt, 64, 1})
      fail(kTypeError, "topk_ids is ", ids.type_name(), "; it must be int32 or int64");
    if (weights.type != x_.type && weights.dtype() != PLUMB_F32)
      fail(kTypeError, "topk_weights is ", weights.type_name(), "; it must be float32 or x's type, ", x_.type_name());
    require_rank(ids, 2, "[T, k]");
    for (const Array* array : {&ids, &weights}) {
      require_shape(*array, {x_.shape[0], ids.shape[1]}, "[T, k]");
      require_same_device(*array, x_);
    }
    args_.topk_weights = as_matrix(weights);
    args_.topk_ids = ids.element();
    args_.id_bytes = ids.element_bytes();
    args_.id_row_stride = ids.strides[0];
    args_.id_col_stride = ids.strides[1];
  }

  void read_experts() {
    const Operand gate_up = read_operand("gate_up", values_[kGateUp]);
    const Operand down = read_operand("down", values_[kDown]);
    require_rank(gate_up, 3, "[E, 2I, H]");
    require_rank(down, 3, "[E, H, I]");
    const std::int64_t experts = gate_up.shape[0], inner = (gate_up.shape[1] + 1) / 2, hidden = x_.shape[1];
    require_shape(gate_up, {experts, gate_up.shape[2] == hidden ? 2 * inner : 2 * down.shape[2], hidden}, "[E, 2I, H]");
    require_shape(down, {experts, hidden, inner}, "[E, H, I]");
    for (const Operand* weights : {&gate_up, &down}) {
      weights->scaling ? require_same_device(*weights, x_) : require_like_x(*weights);
      if (weights->scaling && !x_.is_16_bit())
        fail(kTypeError, "x is float32; beside a quantised ", weights->name, " it must be bfloat16 or float16");
    }
    args_.gate_up = as_matrix(gate_up);
    args_.down = as_matrix(down);
    args_.gate_up_scaling = as_scaling(gate_up);
    args_.down_scaling = as_scaling(down);
    args_.gate_up_zero_points = zero_points_of(gate_up);
    args_.down_zero_points = zero_points_of(down);

    const auto read_bias = [&](const char* name, int index, std::int64_t width, const char* form) {
      const auto bias = read_optional_array(name, values_[index]);
      if (!bias) return plumb_matrix{};
      require_shape(*bias, {experts, width}, form);
      require_like_x(*bias);
      return as_biases(as_matrix(*bias));
    };
    args_.gate_up_bias = read_bias("gate_up_bias", kGateUpBias, 2 * inner, "[E, 2I]");
    args_.down_bias = read_bias("down_bias", kDownBias, hidden, "[E, H]");
  }

  void read_settings(ffi::PackedArgs options) {
    args_.activation = read_gate(options[kGate]);
    args_.gate_order = read_gate_order(options[kGateOrder]);
    args_.alpha = options[kGateAlpha].cast<float>();
    args_.limit = options[kLimit] == nullptr ? INFINITY : options[kLimit].cast<float>();
    args_.up_offset = options[kUpOffset].cast<float>();
    args_.pdl = read_switch("pdl", options[kLayerPdl]);
    args_.sm_limit = read_sm_limit(options[kLayerSmLimit]);
    args_.batch_invariant = read_switch("batch_invariant", options[kInvariant]);
    args_.input_format = read_input_format(options[kInputFormat]);
  }

  ffi::PackedArgs values_;
  Array x_;
  plumb_moe_args args_ = plumb_moe_defaults();
};

void forward(ffi::PackedArgs values, ffi::Any* result) { *result = LayerCall(values).forward(); }
void backward(ffi::PackedArgs values, ffi::Any* result) { *result = LayerCall(values).backward(false); }
void last_backward(ffi::PackedArgs values, ffi::Any* result) { *result = LayerCall(values).backward(true); }

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::Function::SetGlobal("plumb.moe", ffi::Function::FromPacked(forward));
  ffi::Function::SetGlobal("plumb.moe_backward", ffi::Function::FromPacked(backward));
  ffi::Function::SetGlobal("plumb.moe_last_backward", ffi::Function::FromPacked(last_backward));
}

}  // namespace
}  // namespace plumb::detail::python
