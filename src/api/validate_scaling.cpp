#include "api/validate_scaling.hpp"

#include <algorithm>
#include <string>

#include "problem/groups.hpp"
#include "problem/refuse.hpp"

namespace plumb::detail {
namespace {

bool type_fits(Format format, const plumb_matrix& scales) { return is_one_of(scales.dtype, row_of(format).scales); }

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
    for (const bool with_type : {true, false}) {
      for (std::size_t row = 1; row < kFormats.size(); ++row) {
        const auto other = static_cast<Format>(row);
        if (other == Format::int4) continue;  // No other format has its codes.
        if (other == (codes.dtype == PLUMB_E2M1 ? Format::mxfp8 : Format::mxfp4)) continue;  // Their scales are alike.
        if (shape_fits(other, scales) && (with_type ? type_fits(other, scales) : !shape_fits(format, scales)))
          return std::string(with_type ? "; they would fit " : "; their shape would fit ") + kFormats[row].name;
      }
    }
    return "";
  }
};

void check_global(const OperandNames& names, const plumb_matrix& codes, Format format, const plumb_scaling& scaling) {
  const plumb_matrix& global = scaling.global_scale;
  if (!present(global) && global.data == nullptr) return;
  if (!row_of(format).global) refuse(names.global, " is given, but ", row_of(format).name, " has no global scale");
  if (global.dtype != PLUMB_F32) refuse(names.global, " has type ", TypeName{global.dtype}, "; it must be FP32");
  if ((global.batch != 1 && global.batch != codes.batch) || (global.rows != 1 && global.rows != 2) ||
      global.cols != 1) {
    refuse(names.global, " has shape ", Shape{global}, "; it must be [1, 1, 1], or [", codes.batch,
           ", 1, 1] for one to each matrix, with 2 rows for one to each half");
  }
  const int unit = scaling.layout == PLUMB_SCALES_128X4 ? 256 : 2;
  if (global.rows == 2 && codes.rows % unit != 0) {
    refuse(names.global, " has a value for each half of ", names.codes, "'s ", codes.rows,
           " rows, so those must be a multiple of ", unit);
  }
}

/// The power of two that the shape of INT4's scales gives its groups.
int checked_group_shift(const OperandNames& names, const plumb_matrix& codes, const plumb_matrix& scales) {
  const std::int64_t k = codes.cols;
  if (k % 2 != 0) refuse(names.codes, " has K = ", k, "; for int4 it must be even");
  if ((scales.batch == codes.batch || scales.batch == 1) && scales.rows == codes.rows &&
      type_fits(Format::int4, scales)) {
    if (scales.cols == 1) return kWholeRowShift;
    for (const int size : kInt4Groups) {
      if (k % size == 0 && scales.cols == k / size) return log2_of_block(size);
    }
  }
  std::string choices;
  for (const int size : kInt4Groups) {
    if (k % size == 0 && k > size)
      choices += std::to_string(k / size) + " for groups of " + std::to_string(size) + ", ";
  }
  refuse(names.scales, " has type ", TypeName{scales.dtype}, " and shape ", Shape{scales}, "; int4 with ", codes.rows,
         " rows and K = ", k, " needs ", Names{kDTypes, row_of(Format::int4).scales}, " scales of shape [", codes.batch,
         ", ", codes.rows, ", G], where G is ", choices.c_str(), choices.empty() ? "" : "or ", "1 for whole rows");
}

void check_zero_points(const OperandNames& names, const plumb_matrix& codes, const plumb_scaling& scaling,
                       const plumb_matrix& zero_points) {
  if (!present(zero_points) && zero_points.data == nullptr) return;
  if (scaling.format != PLUMB_INT4)
    refuse(names.zero_points, " is given, but ", names.codes, " is ", kFormats[scaling.format].name,
           "; only int4 has zero points");
  const plumb_matrix& scales = scaling.scales;
  const bool batch_fits = zero_points.batch == codes.batch || zero_points.batch == 1;
  if (zero_points.dtype == PLUMB_U8 && batch_fits && zero_points.rows == scales.rows && zero_points.cols == scales.cols)
    return;
  refuse(names.zero_points, " has type ", TypeName{zero_points.dtype}, " and shape ", Shape{zero_points},
         "; it must be U8 of the scales' shape, ", Shape{scales});
}

}  // namespace

Format checked_format(const OperandNames& names, const plumb_matrix& codes, const plumb_scaling& scaling) {
  if (!has_row(kFormats, scaling.format)) {
    refuse(names.scaling, ".format is ", scaling.format, "; it must be a plumb_format, from 0 to ",
           kFormats.size() - 1);
  }
  const auto format = static_cast<Format>(scaling.format);
  const FormatRow& row = row_of(format);
  if (format == Format::none) {
    if (std::ranges::any_of(kFormats, [&](const FormatRow& any) { return is_one_of(codes.dtype, any.codes); })) {
      refuse(names.codes, " has type ", TypeName{codes.dtype}, " but ", names.scaling,
             ".format is PLUMB_UNQUANTIZED; codes need a format and scales");
    }
    if (present(scaling.scales) || present(scaling.global_scale)) {
      refuse(names.scaling, " has scales but its format is PLUMB_UNQUANTIZED; scales need a format");
    }
    return format;
  }
  if (!is_one_of(codes.dtype, row.codes)) {
    refuse(names.codes, " has type ", TypeName{codes.dtype}, "; the codes of ", row_of(format).name, " must be ",
           Names{kDTypes, row.codes});
  }
  if (scaling.layout != PLUMB_SCALES_STRIDED && (scaling.layout != PLUMB_SCALES_128X4 || !row.tiled)) {
    refuse(names.scaling, ".layout is ", scaling.layout, "; for ", row_of(format).name,
           " it must be PLUMB_SCALES_STRIDED", row.tiled ? " or PLUMB_SCALES_128X4" : "");
  }
  return format;
}

Scaling to_scaling(const OperandNames& names, const plumb_matrix& codes, const plumb_scaling& scaling,
                   const plumb_matrix& zero_points, std::int64_t k_groups) {
  const auto format = static_cast<Format>(scaling.format);
  const int group_shift = format == Format::int4 ? checked_group_shift(names, codes, scaling.scales) : 0;
  check_zero_points(names, codes, scaling, zero_points);
  if (format == Format::none) return {};
  if (codes.rows > std::int64_t{1} << 40 || codes.cols > std::int64_t{1} << 30) {
    refuse(names.codes, " has ", codes.rows, " rows and K = ", codes.cols,
           "; a quantised operand may have at most 2^40 rows and K = 2^30");
  }
  if (is_block_scaled(format) && codes.cols % block_k(format) != 0) {
    refuse(names.codes, " has K = ", codes.cols, "; for ", row_of(format).name, " it must be a multiple of ",
           block_k(format));
  }
  const Expectation expected{codes, k_groups};
  const plumb_matrix& scales = scaling.scales;
  if (format != Format::int4 && (!expected.shape_fits(format, scales) || !type_fits(format, scales))) {
    refuse(names.scales, " has type ", TypeName{scales.dtype}, " and shape ", Shape{scales}, "; ", row_of(format).name,
           " with ", codes.rows, " rows and K = ", codes.cols, " needs ", Names{kDTypes, row_of(format).scales},
           " scales of shape ", Shape{expected.shape(format)}, expected.hint(format, scales).c_str());
  }
  check_global(names, codes, format, scaling);

  const plumb_matrix stored = stored_scales(scaling);
  Scaling result{.scales = to_operand(names.scales, stored),
                 .global = to_operand(names.global, scaling.global_scale),
                 .zero_points = to_operand(names.zero_points, zero_points),
                 .format = format,
                 .tiled = scaling.layout == PLUMB_SCALES_128X4,
                 .group_shift = static_cast<std::uint8_t>(group_shift)};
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
