// The arguments that are not matrices: scalars, switches and workspace.
#pragma once

#include <tvm/ffi/string.h>

#include <climits>
#include <cmath>
#include <cstring>

#include "array.hpp"

namespace plumb::detail::python {

/// Refuses a number that would overflow, or lose its digits to underflow.
inline float as_fp32(const char* name, double number) {
  const auto rounded = static_cast<float>(number);
  if (rounded == number || std::isnormal(rounded) || std::isnan(number)) return rounded;
  fail(kValueError, name, " is ", number,
       "; it must lie within FP32's range, so be 0 or from 1.2e-38 to 3.4e+38 in size");
}

inline double read_host_number(const Array& array) {
  const auto read = [&]<class T>(T value) {
    std::memcpy(&value, array.element(), sizeof value);
    return value;
  };
  if (array.dtype() == PLUMB_F64) return read(0.0);
  if (array.dtype() == PLUMB_F32) return read(0.0F);
  const std::uint32_t bits = read(std::uint16_t{});
  if (array.dtype() == PLUMB_BF16) return std::bit_cast<float>(bits << 16);
  // FP16's fields, moved to FP32's places, are 2^112 too small. The top exponent must stay the top one.
  const std::uint32_t top = (bits & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
  return std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | top) * 0x1p112;
}

inline plumb_scalar read_scalar(const char* name, ffi::AnyView value, const Array& first) {
  if (const auto number = value.as<double>()) return {as_fp32(name, *number)};
  const Array array = read_array(name, value);
  if (!array.single()) {
    fail(kValueError, name, " has shape ", to_text(array.shape), "; it must be a number or hold one element");
  }
  if (!is_in(array.dtype(), kScalarTypes)) {
    fail(kTypeError, name, " is ", array.type_name(), "; it must be bfloat16, float16, float32 or float64");
  }
  if (array.address == 0) fail(kValueError, name, " has no storage");
  if (array.device == PLUMB_HOST) {
    // As in PyTorch, a scalar on the CPU may scale arrays on a GPU. A beta of 0 needs no c, whatever holds it.
    const float number = as_fp32(name, read_host_number(array));
    if (first.device != PLUMB_HOST || number == 0) return {number};
  }
  require_same_device(array, first);
  return {0, array.dtype(), array.element()};
}

inline plumb_activation read_activation(ffi::AnyView value) {
  if (value == nullptr) return PLUMB_NO_ACTIVATION;
  const auto name = value.as<ffi::String>();
  if (!name) fail(kTypeError, "activation must be a string or None");
  for (std::size_t row = 1; row < kActivations.size(); ++row) {
    if (*name == kActivations[row].name) return static_cast<plumb_activation>(row);
  }
  std::string names;
  for (const ActivationRow& row : std::span(kActivations).subspan(1))
    names.append(names.empty() ? "'" : ", '").append(row.name).append("'");
  fail(kValueError, "activation is '", *name, "'; it must be ", names, " or None");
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
