#include "plan/validate_scaling.hpp"

#include <array>
#include <string>

#include "plan/groups.hpp"
#include "plan/refuse.hpp"

namespace plumb::detail {
namespace {

constexpr std::array kFormats{Format::fp8_tensor,  Format::fp8_row, Format::fp8_1x128,
                              Format::fp8_128x128, Format::nvfp4,   Format::mxfp4};

const char* scale_types(Format format) {
  if (is_fp8(format)) return "FP32 or BF16";
  return format == Format::nvfp4 ? "E4M3" : "E8M0";
}

bool type_fits(Format format, const plumb_matrix& scales) {
  if (is_fp8(format)) return scales.dtype == PLUMB_F32 || scales.dtype == PLUMB_BF16;
  return scales.dtype == (format == Format::nvfp4 ? PLUMB_E4M3 : PLUMB_E8M0);
}

/// What each format asks of the scales of one operand.
struct Expectation {
  const plumb_matrix& codes;
  std::int64_t k_groups;

  [[nodiscard]] plumb_matrix shape(Format format) const {
    return {
        .batch = codes.batch, .rows = scale_rows(format, codes.rows), .cols = scale_cols(format, codes.cols, k_groups)};
  }

  [[nodiscard]] bool shape_fits(Format format, const plumb_matrix& scales) const {
    const plumb_matrix wanted = shape(format);
    return (scales.batch == wanted.batch || scales.batch == 1) && scales.rows == wanted.rows &&
           scales.cols == wanted.cols;
  }

  /// The likely mistake behind scales that do not fit `format`.
  [[nodiscard]] std::string hint(Format format, const plumb_matrix& scales) const {
    if (shape_fits(format, {.batch = scales.batch, .rows = scales.cols, .cols = scales.rows}) &&
        scales.rows != scales.cols) {
      return "; their shape would fit if it were transposed";
    }
    if (!shape_fits(format, scales) && Expectation{codes, kUnsplit}.shape_fits(format, scales)) {
      return "; their shape would fit if K were not split, so quantise with the groups' offsets";
    }
    for (const Format other : kFormats) {
      if (shape_fits(other, scales) && type_fits(other, scales))
        return std::string("; they would fit ") + name_of(other);
    }
    for (const Format other : kFormats) {
      if (shape_fits(other, scales) && !shape_fits(format, scales)) {
        return std::string("; their shape would fit ") + name_of(other);
      }
    }
    return "";
  }
};

void check_global(const OperandNames& names, const plumb_matrix& codes, Format format, const plumb_matrix& global) {
  if (!present(global) && global.data == nullptr) return;
  if (!is_fp4(format)) refuse(names.global, " is given, but ", name_of(format), " has no global scale");
  if (global.dtype != PLUMB_F32) refuse(names.global, " has type ", TypeName{global.dtype}, "; it must be FP32");
  if ((global.batch != 1 && global.batch != codes.batch) || global.rows != 1 || global.cols != 1) {
    refuse(names.global, " has shape ", Shape{global}, "; it must be [1, 1, 1], or [", codes.batch,
           ", 1, 1] for one to each matrix");
  }
}

}  // namespace

const char* name_of(Format format) {
  constexpr std::array kNames{"unquantised", "fp8_tensor", "fp8_row", "fp8_1x128", "fp8_128x128", "nvfp4", "mxfp4"};
  return kNames[static_cast<int>(format)];
}

Format checked_format(const OperandNames& names, const plumb_matrix& codes, const plumb_scaling& scaling) {
  if (scaling.format < PLUMB_UNQUANTIZED || scaling.format > PLUMB_MXFP4) {
    refuse(names.scaling, ".format is ", scaling.format, "; it must be a plumb_format, from 0 to ", int{PLUMB_MXFP4});
  }
  const auto format = static_cast<Format>(scaling.format);
  const bool fp8_codes = codes.dtype == PLUMB_E4M3 || codes.dtype == PLUMB_E5M2;
  if (format == Format::none) {
    if (fp8_codes || codes.dtype == PLUMB_E2M1) {
      refuse(names.codes, " has type ", TypeName{codes.dtype}, " but ", names.scaling,
             ".format is PLUMB_UNQUANTIZED; codes need a format and scales");
    }
    if (present(scaling.scales) || present(scaling.global_scale)) {
      refuse(names.scaling, " has scales but its format is PLUMB_UNQUANTIZED; scales need a format");
    }
    return format;
  }
  if (is_fp8(format) ? !fp8_codes : codes.dtype != PLUMB_E2M1) {
    refuse(names.codes, " has type ", TypeName{codes.dtype}, "; the codes of ", name_of(format), " must be ",
           is_fp8(format) ? "E4M3 or E5M2" : "E2M1");
  }
  if (scaling.layout != PLUMB_SCALES_STRIDED && (scaling.layout != PLUMB_SCALES_128X4 || is_fp8(format))) {
    refuse(names.scaling, ".layout is ", scaling.layout, "; for ", name_of(format), " it must be PLUMB_SCALES_STRIDED",
           is_fp8(format) ? "" : " or PLUMB_SCALES_128X4");
  }
  return format;
}

Scaling to_scaling(const OperandNames& names, const plumb_matrix& codes, const plumb_scaling& scaling,
                   std::int64_t k_groups) {
  const auto format = static_cast<Format>(scaling.format);
  if (format == Format::none) return {};
  if (codes.rows > std::int64_t{1} << 40 || codes.cols > std::int64_t{1} << 30) {
    refuse(names.codes, " has ", codes.rows, " rows and K = ", codes.cols,
           "; a quantised operand may have at most 2^40 rows and K = 2^30");
  }
  if (is_fp4(format) && codes.cols % block_k(format) != 0) {
    refuse(names.codes, " has K = ", codes.cols, "; for ", name_of(format), " it must be a multiple of ",
           block_k(format));
  }
  const Expectation expected{codes, k_groups};
  const plumb_matrix& scales = scaling.scales;
  if (!expected.shape_fits(format, scales) || !type_fits(format, scales)) {
    refuse(names.scales, " has type ", TypeName{scales.dtype}, " and shape ", Shape{scales}, "; ", name_of(format),
           " with ", codes.rows, " rows and K = ", codes.cols, " needs ", scale_types(format), " scales of shape ",
           Shape{expected.shape(format)}, expected.hint(format, scales).c_str());
  }
  check_global(names, codes, format, scaling.global_scale);

  const plumb_matrix stored = stored_scales(scaling);
  Scaling result{.scales = to_operand(names.scales, stored),
                 .global = to_operand(names.global, scaling.global_scale),
                 .format = format,
                 .tiled = scaling.layout == PLUMB_SCALES_128X4};
  if (result.tiled) result.scales.row_stride = stored.row_stride;
  if (!within_scale_span(result, codes.rows)) {
    refuse(names.scales, " has ", scales.rows, " rows with stride ", scales.row_stride,
           "; the first and last row of FP8 scales must be less than 2^31 elements apart");
  }
  return result;
}

plumb_matrix stored_scales(const plumb_scaling& scaling) {
  plumb_matrix stored = scaling.scales;
  if (scaling.layout == PLUMB_SCALES_128X4) {
    stored.rows = ceil_div(stored.rows, 128);
    stored.cols = stored.row_stride = ceil_div(stored.cols, 4) * 512;
    stored.col_stride = 1;
  }
  return stored;
}

}  // namespace plumb::detail
