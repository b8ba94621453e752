// The arguments that are not matrices: scalars, switches and workspace.
#pragma once

#include <tvm/ffi/string.h>

#include <climits>

#include "array.hpp"

namespace plumb::detail::python {

inline plumb_scalar read_scalar(const char* name, ffi::AnyView value, const Array& first) {
  if (const auto number = value.as<double>()) return {static_cast<float>(*number)};
  const Array array = read_array(name, value);
  if (!array.single()) {
    fail(kValueError, name, " has shape ", to_text(array.shape), "; it must be a number or hold one element");
  }
  if (!array.holds_values() && array.dtype() != PLUMB_F64) {
    fail(kTypeError, name, " is ", array.type_name(), "; it must be bfloat16, float16, float32 or float64");
  }
  if (array.address == 0) fail(kValueError, name, " has no storage");
  // As in PyTorch, a scalar on the CPU may scale arrays on a GPU.
  if (array.device == PLUMB_HOST && first.device != PLUMB_HOST) {
    if (array.dtype() == PLUMB_F32) return {*static_cast<const float*>(array.element())};
    if (array.dtype() == PLUMB_F64) return {static_cast<float>(*static_cast<const double*>(array.element()))};
  }
  require_same_device(array, first);
  return {0, array.dtype(), array.element()};
}

inline plumb_activation read_activation(ffi::AnyView value) {
  if (value == nullptr) return PLUMB_NO_ACTIVATION;
  const auto name = value.as<ffi::String>();
  if (!name) fail(kTypeError, "activation must be a string or None");
  if (*name == "relu") return PLUMB_RELU;
  if (*name == "gelu") return PLUMB_GELU;
  if (*name == "gelu_tanh") return PLUMB_GELU_TANH;
  if (*name == "silu") return PLUMB_SILU;
  fail(kValueError, "activation is '", *name, "'; it must be 'relu', 'gelu', 'gelu_tanh', 'silu' or None");
}

inline bool read_switch(const char* name, ffi::AnyView value) {
  if (const auto on = value.try_cast<bool>()) return *on;
  fail(kTypeError, name, " must be True or False");
}

inline int read_sm_limit(ffi::AnyView value) {
  if (value == nullptr) return 0;
  const auto limit = value.as<std::int64_t>();
  if (!limit) fail(kTypeError, "sm_limit must be an integer or None");
  if (*limit < 1) fail(kValueError, "sm_limit is ", *limit, "; it must be at least 1, or None for no limit");
  return static_cast<int>(std::min<std::int64_t>(*limit, INT_MAX));
}

inline std::optional<Array> read_workspace(ffi::AnyView value, const Array& first) {
  auto workspace = read_optional_array("workspace", value);
  if (!workspace) return workspace;
  if (workspace->type != DLDataType{kDLUInt, 8, 1} && workspace->type != DLDataType{kDLInt, 8, 1}) {
    fail(kTypeError, "workspace is ", workspace->type_name(), "; it must be uint8 or int8");
  }
  require_one_contiguous_dimension(*workspace);
  require_same_device(*workspace, first);
  return workspace;
}

}  // namespace plumb::detail::python
