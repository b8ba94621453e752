// One description of an array, whichever framework it came from.
#pragma once

#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "errors.hpp"
#include "plumb/core/format.hpp"

namespace plumb::detail::python {

using Shape = std::span<const std::int64_t>;

inline std::string to_text(Shape shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) text.append(text.size() > 1 ? ", " : "").append(std::to_string(extent));
  return text + "]";
}

inline std::string device_name(int device) {
  return device == PLUMB_HOST ? "the CPU" : "CUDA device " + std::to_string(device);
}

inline constexpr DLDataType kPairOfE2m1{kDLFloat4_e2m1fn, 4, 2};
inline constexpr DLDataType kPairOfU4{kDLUInt, 4, 2};

inline plumb_dtype dtype_of(DLDataType type) {
  if (type == DLDataType{kDLBfloat, 16, 1}) return PLUMB_BF16;
  if (type == DLDataType{kDLFloat, 16, 1}) return PLUMB_F16;
  if (type == DLDataType{kDLFloat, 32, 1}) return PLUMB_F32;
  if (type == DLDataType{kDLFloat, 64, 1}) return PLUMB_F64;
  if (type == DLDataType{kDLFloat8_e4m3fn, 8, 1}) return PLUMB_E4M3;
  if (type == DLDataType{kDLFloat8_e5m2, 8, 1}) return PLUMB_E5M2;
  if (type == DLDataType{kDLFloat8_e8m0fnu, 8, 1}) return PLUMB_E8M0;
  if (type == kPairOfU4) return PLUMB_U4;
  return type == kPairOfE2m1 ? PLUMB_E2M1 : PLUMB_NO_DTYPE;
}

struct Array {
  const char* name;  // The Python argument.
  std::int64_t address = 0;
  DLDataType type{};
  int device = PLUMB_HOST;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  // In elements.

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] bool empty() const { return std::ranges::count(shape, 0) > 0; }
  [[nodiscard]] bool single() const { return std::ranges::count(shape, 1) == rank(); }
  [[nodiscard]] int element_bytes() const { return type.bits * type.lanes / 8; }
  [[nodiscard]] std::string type_name() const { return ffi::DLDataTypeToString(type); }

  [[nodiscard]] plumb_dtype dtype() const { return dtype_of(type); }

  [[nodiscard]] bool holds_values() const { return is_in(dtype(), kValueTypes); }
  [[nodiscard]] bool is_16_bit() const { return holds_values() && element_bytes() == 2; }

  /// Null stays null, so that the library sees an array with no storage for what it is.
  [[nodiscard]] void* element(std::int64_t offset = 0) const {
    return address == 0 ? nullptr : std::bit_cast<void*>(address + offset * element_bytes());
  }

  /// The first address that the array touches, and the one after its last.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> byte_range() const {
    std::pair range(address, address + element_bytes());
    for (int axis = 0; axis < rank(); ++axis) {
      (strides[axis] < 0 ? range.first : range.second) += (shape[axis] - 1) * strides[axis] * element_bytes();
    }
    return range;
  }
};

inline Array from_dlpack(const char* name, const DLTensor& tensor) {
  const bool on_host = tensor.device.device_type == kDLCPU || tensor.device.device_type == kDLCUDAHost;
  if (!on_host && tensor.device.device_type != kDLCUDA) fail(kValueError, name, " must be on the CPU or a CUDA device");
  return {name,
          std::bit_cast<std::int64_t>(tensor.data) + static_cast<std::int64_t>(tensor.byte_offset),
          tensor.dtype,
          on_host ? PLUMB_HOST : tensor.device.device_id,
          {tensor.shape, tensor.shape + tensor.ndim},
          {tensor.strides, tensor.strides + tensor.ndim}};
}

/// From (address, dtype, device, *shape, *strides in bytes). NumPy cannot export BF16 through DLPack.
inline Array from_fields(const char* name, const ffi::Array<ffi::Any>& fields) {
  constexpr int kShapeField = 3;
  Array array{name, fields[0].cast<std::int64_t>(), fields[1].cast<DLDataType>(), fields[2].cast<int>()};
  const int rank = (static_cast<int>(fields.size()) - kShapeField) / 2;
  for (int axis = 0; axis < rank; ++axis) {
    const auto extent = fields[kShapeField + axis].cast<std::int64_t>();
    const auto bytes = fields[kShapeField + rank + axis].cast<std::int64_t>();
    if (extent > 1 && bytes % array.element_bytes() != 0) {
      fail(kValueError, name, " has a stride of ", bytes, " bytes; strides must be whole elements");
    }
    array.shape.push_back(extent);
    array.strides.push_back(bytes / array.element_bytes());
  }
  return array;
}

/// A plumb.Quantized comes as a tuple that begins with an array, where a plain array's fields begin with an address.
inline bool is_quantized(ffi::AnyView value) {
  return value.type_index() == ffi::TypeIndex::kTVMFFIArray &&
         !value.cast<ffi::Array<ffi::Any>>()[0].as<std::int64_t>();
}

inline Array read_array(const char* name, ffi::AnyView value) {
  if (value.type_index() == ffi::TypeIndex::kTVMFFITensor) return from_dlpack(name, *value.cast<DLTensor*>());
  if (is_quantized(value)) fail(kTypeError, name, " is a Quantized; it must be a plain array");
  if (const auto fields = value.as<ffi::Array<ffi::Any>>()) return from_fields(name, *fields);
  fail(kTypeError, name, " must be an array, not ", value.GetTypeKey());
}

inline std::optional<Array> read_optional_array(const char* name, ffi::AnyView value) {
  if (value == nullptr) return std::nullopt;
  return read_array(name, value);
}

/// The array's last 3 dimensions.
inline plumb_matrix as_matrix(const Array& array) {
  const auto extent = [&](int back) { return back <= array.rank() ? array.shape[array.rank() - back] : 1; };
  const auto stride = [&](int back) { return back <= array.rank() ? array.strides[array.rank() - back] : 0; };
  return {array.element(), array.dtype(), extent(3), extent(2), extent(1), stride(3), stride(2), stride(1)};
}

inline void require_same_device(const Array& array, const Array& first) {
  if (array.device == first.device) return;
  fail(kValueError, array.name, " is on ", device_name(array.device), " and ", first.name, " is on ",
       device_name(first.device), "; all arrays must be on one device");
}

inline void require_one_contiguous_dimension(const Array& array) {
  if (array.rank() == 1 && (array.shape[0] <= 1 || array.strides[0] == 1)) return;
  fail(kValueError, array.name, " has shape ", to_text(array.shape), " and strides ", to_text(array.strides),
       "; it must be one contiguous dimension");
}

inline void require_separate_ranges(const Array& written, const Array& other) {
  const auto [begin, end] = written.byte_range();
  const auto [other_begin, other_end] = other.byte_range();
  if (written.empty() || other.empty() || end <= other_begin || other_end <= begin) return;
  fail(kValueError, written.name, " overlaps the address range of ", other.name,
       "; where the batch dimensions do not collapse into one, they must not even interleave");
}

inline bool same_view(const Array& x, const Array& y) {
  if (x.address != y.address || x.type != y.type || x.shape != y.shape) return false;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] > 1 && x.strides[axis] != y.strides[axis]) return false;
  }
  return true;
}

/// Whether each stride steps past everything that the smaller ones reach, so that no element is there twice.
inline bool strides_nest(const Array& array) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (array.shape[axis] > 1) axes.emplace_back(std::abs(array.strides[axis]), array.shape[axis]);
  }
  std::ranges::sort(axes);
  std::int64_t reach = 0;
  for (const auto& [stride, extent] : axes) {
    if (stride <= reach) return false;
    reach += stride * (extent - 1);
  }
  return true;
}

}  // namespace plumb::detail::python
