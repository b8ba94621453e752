// An operand that may be a plumb.Quantized. Python has explained any fault in its parts; this guards what the library
// cannot see.
#pragma once

#include "array.hpp"

namespace plumb::detail::python {

struct Scaling {
  Format format;
  plumb_scale_layout layout;
  /// Both have the rank of the codes: [..., blocks of rows, blocks of K] and [..., 1, 1].
  Array scales;
  std::optional<Array> global;
  std::optional<Array> offs;         ///< The ends of the groups of K with which the blocks restart.
  std::optional<Array> zero_points;  ///< Of the scales' shape.

  [[nodiscard]] const FormatRow& row() const { return row_of(format); }
  [[nodiscard]] bool packed() const { return is_4_bit(format); }
  [[nodiscard]] bool tiled() const { return layout == PLUMB_SCALES_128X4; }
  [[nodiscard]] bool per_row() const { return !tiled() && row().block_rows == 1; }
};

/// A plain array; or codes, whose shape counts values even if two share a byte, and their scales.
struct Operand : Array {
  std::optional<Scaling> scaling;

  [[nodiscard]] Format format() const { return scaling ? scaling->format : Format::none; }
};

/// Where the caller needs K: last for A and for [..., N, K] weights, and before that for B.
enum class DepthAxis : std::uint8_t { last, second_last };

inline constexpr std::int64_t kScaleTileRows = 128;
inline constexpr std::int64_t kScaleTileCols = 4;

inline std::int64_t round_up(std::int64_t value, std::int64_t step) { return (value + step - 1) / step * step; }

inline void transpose(Array& array) {
  std::swap(array.shape.back(), array.shape[array.rank() - 2]);
  std::swap(array.strides.back(), array.strides[array.rank() - 2]);
}

/// Checkpoints store one-byte types as uint8.
inline void name_bytes(Array& array, DLDataTypeCode code) {
  if (array.type == DLDataType{kDLUInt, 8, 1}) array.type.code = code;
}

/// Gives scales the rank of their codes. Trailing extents of 1 may have been left out, and one value serves a batch.
inline Array lined_up(Array scales, const Array& codes) {
  const bool single = scales.single();
  if (!single && scales.rank() > codes.rank()) fail(kValueError, codes.name, " has scales of too many dimensions");
  scales.shape.resize(codes.rank(), 1);
  scales.strides.resize(codes.rank(), 0);
  if (!single && !std::equal(codes.shape.begin(), codes.shape.end() - 2, scales.shape.begin())) {
    fail(kValueError, codes.name, " has scales of shape ", to_text(scales.shape), ", which do not match its batch");
  }
  require_same_device(scales, codes);
  return scales;
}

/// Scales in the 128x4 layout are a run of bytes, whatever shape their array has.
inline Array as_tiles(Array bytes, const Array& codes, Format format) {
  std::int64_t size = 1;
  for (int axis = bytes.rank() - 1; axis >= 0; size *= bytes.shape[axis--]) {
    if (bytes.shape[axis] <= 1 || bytes.strides[axis] == size || bytes.empty()) continue;
    fail(kValueError, codes.name, " has scales with strides ", to_text(bytes.strides),
         "; in the 128x4 layout they must be contiguous");
  }
  bytes.shape = codes.shape;
  bytes.shape.back() = scale_cols(format, codes.shape.back());
  bytes.strides.assign(codes.rank(), 0);
  std::int64_t needed =
      round_up(bytes.shape[codes.rank() - 2], kScaleTileRows) * round_up(bytes.shape.back(), kScaleTileCols);
  for (int axis = codes.rank() - 3; axis >= 0; needed *= bytes.shape[axis--]) bytes.strides[axis] = needed;
  if (size != needed) fail(kValueError, codes.name, " has ", size, " scales; the 128x4 layout needs ", needed);
  return bytes;
}

/// From (data, scales, global scale or None, offs or None, zero points or None, plumb_format, plumb_scale_layout,
/// whether it is transposed).
inline Operand from_parts(const char* name, const ffi::Array<ffi::Any>& parts, DepthAxis depth) {
  enum Part : std::uint8_t { kData, kScales, kGlobal, kOffs, kZeroPoints, kFormat, kLayout, kTransposed };
  Operand codes{read_array(name, parts[kData])};
  if (codes.rank() < 2) fail(kValueError, name, " has data of shape ", to_text(codes.shape), "; it must be a matrix");
  const int format = parts[kFormat].cast<int>();
  if (!has_row(kFormats, format)) fail(kValueError, name, " has format ", format, ", which the library does not know");
  Scaling scaling{static_cast<Format>(format),
                  static_cast<plumb_scale_layout>(parts[kLayout].cast<int>()),
                  read_array(name, parts[kScales]),
                  read_optional_array(name, parts[kGlobal]),
                  read_optional_array("offs", parts[kOffs]),
                  read_optional_array(name, parts[kZeroPoints])};
  if (scaling.packed()) {
    if (codes.element_bytes() != 1) fail(kTypeError, name, " has data of ", codes.type_name(), "; it must be uint8");
    codes.type = is_fp4(scaling.format) ? kPairOfE2m1 : kPairOfU4;
    codes.shape.back() *= 2;
  }
  name_bytes(codes, kDLFloat8_e4m3fn);
  name_bytes(scaling.scales, is_in(DType::e8m0, scaling.row().scales) ? kDLFloat8_e8m0fnu : kDLFloat8_e4m3fn);
  if (scaling.tiled()) scaling.scales = as_tiles(std::move(scaling.scales), codes, scaling.format);
  scaling.scales = lined_up(std::move(scaling.scales), codes);
  if (scaling.per_row() && scaling.scales.shape[codes.rank() - 2] != codes.shape[codes.rank() - 2]) {
    fail(kValueError, name, " has scales of shape ", to_text(scaling.scales.shape), ", which do not match its rows");
  }
  if (scaling.global) scaling.global = lined_up(std::move(*scaling.global), codes);
  if (auto& zeros = scaling.zero_points; zeros) {
    zeros = lined_up(std::move(*zeros), codes);
    if (zeros->type != DLDataType{kDLUInt, 8, 1} || zeros->shape != scaling.scales.shape)
      fail(kValueError, name, " has zero points that are not uint8 of its scales' shape");
  }

  const bool transposed = parts[kTransposed].cast<bool>();
  if (transposed != (depth == DepthAxis::second_last)) {
    // A square block is the same block from either side.
    if (scaling.row().block_rows != scaling.row().block_k) {
      fail(kValueError, name, " has its scales along the wrong dimension; they must run along K, so pass ", name,
           ".mT, or quantise the transposed matrix");
    }
    transpose(scaling.scales);
    scaling.offs.reset();  // They divide what are now rows.
  }
  if (transposed) transpose(codes);
  codes.scaling = std::move(scaling);
  return codes;
}

inline Operand read_operand(const char* name, ffi::AnyView value, DepthAxis depth = DepthAxis::last) {
  if (is_quantized(value)) return from_parts(name, value.cast<ffi::Array<ffi::Any>>(), depth);
  return {read_array(name, value)};
}

/// With as_matrix(operand), the library's description of an operand of at most 3 dimensions.
inline plumb_scaling as_scaling(const Operand& operand) {
  if (!operand.scaling) return {};
  const auto& [format, layout, scales, global, offs, zero_points] = *operand.scaling;
  return {static_cast<std::int32_t>(format), layout, as_matrix(scales), global ? as_matrix(*global) : plumb_matrix{}};
}

inline plumb_matrix zero_points_of(const Operand& operand) {
  if (!operand.scaling || !operand.scaling->zero_points) return {};
  plumb_matrix matrix = as_matrix(*operand.scaling->zero_points);
  matrix.dtype = PLUMB_U8;
  return matrix;
}

/// The memory that an operand occupies, as plain arrays.
inline std::vector<Array> stored_parts(const Operand& operand, DepthAxis depth) {
  std::vector<Array> parts{static_cast<const Array&>(operand)};
  if (!operand.scaling) return parts;
  if (operand.scaling->packed()) parts[0].shape[operand.rank() - (depth == DepthAxis::last ? 1 : 2)] /= 2;
  Array& scales = parts.emplace_back(operand.scaling->scales);
  if (operand.scaling->tiled()) {
    std::int64_t& rows = scales.shape[scales.rank() - 2];
    scales.shape.back() =
        round_up(std::exchange(rows, 1), kScaleTileRows) * round_up(scales.shape.back(), kScaleTileCols);
    scales.strides.back() = 1;
  }
  if (operand.scaling->global) parts.push_back(*operand.scaling->global);
  if (operand.scaling->zero_points) parts.push_back(*operand.scaling->zero_points);
  return parts;
}

}  // namespace plumb::detail::python
