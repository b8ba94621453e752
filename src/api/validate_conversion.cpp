// What the host can see of plumb_quantize and plumb_dequantize.
#include <array>
#include <span>
#include <tuple>

#include "api/checks.hpp"
#include "api/read_struct.hpp"
#include "api/validate.hpp"

namespace plumb::detail {
namespace {

constexpr OperandNames kNames{"codes", "scaling", "scaling.scales", "scaling.global_scale", "zero_points"};

plumb_quantize_args read_args(const plumb_quantize_args* given, const char* name = "args") {
  constexpr std::size_t kFirstReleaseSize = offsetof(plumb_quantize_args, given_global) + sizeof(std::int32_t);
  return read_struct(name, "plumb_quantize_args", given, {}, kFirstReleaseSize);
}

void check_matrices(const plumb_quantize_args& args) {
  const plumb_matrix &values = args.values, &codes = args.codes;
  require_float_type("values", values);
  if (args.scaling.format == PLUMB_UNQUANTIZED) refuse("scaling.format is PLUMB_UNQUANTIZED; it must name a format");
  checked_format(kNames, codes, args.scaling);
  if (values.batch < 0 || values.rows < 0 || values.cols < 0) {
    refuse("values has shape ", Shape{values}, "; no extent may be negative");
  }
  if (codes.batch != values.batch || codes.rows != values.rows || codes.cols != values.cols) {
    refuse("codes has shape ", Shape{codes}, "; it must have the values' shape, ", Shape{values});
  }
}

Offsets to_offsets(const plumb_quantize_args& args) {
  if (args.groups == nullptr) return {};
  const plumb_groups groups = read_groups(args.groups);
  check_groups(groups);
  if (groups.grouping != PLUMB_SPLIT_K) {
    refuse("groups.grouping is ", groups.grouping, "; only PLUMB_SPLIT_K changes how an operand is quantised");
  }
  const auto format = static_cast<Format>(args.scaling.format);
  if (!has_k_blocks(format) || !is_in(Grouping::split_k, groupings_of(format, format))) {
    refuse("offsets are given with ", row_of(format).name, "; only FP8 blocks along K restart");
  }
  if (args.values.batch != 1 || args.values.cols > kGroupLimit) {
    refuse("values has shape ", Shape{args.values}, "; with offsets its batch must be 1 and K at most 2^30");
  }
  if (groups.status != nullptr) refuse("groups.status is set; only a grouped product writes a status word");
  return {reinterpret_cast<std::uintptr_t>(groups.data), groups.count, groups.index_bytes};
}

Conversion to_conversion(const plumb_quantize_args& args) {
  check_matrices(args);
  check_device(args.device);
  if (args.rounding < PLUMB_ROUND_CEIL || args.rounding > PLUMB_ROUND_EVEN) {
    refuse("rounding is ", args.rounding, "; it must be a plumb_rounding, from 0 to ", int{PLUMB_ROUND_EVEN});
  }
  const Offsets offsets = to_offsets(args);
  return {.batch = args.values.batch,
          .rows = args.values.rows,
          .k = args.values.cols,
          .values = to_operand("values", args.values),
          .codes = to_operand("codes", as_bytes(args.codes)),
          .scaling = to_scaling(kNames, args.codes, args.scaling, args.zero_points, offsets.count),
          .offsets = offsets,
          .rounding = static_cast<Rounding>(args.rounding),
          .given_global = args.given_global != 0,
          .options = {.pdl = args.no_pdl == 0},
          .device = args.device};
}

Conversion to_quantization(const plumb_quantize_args& args) {
  const Conversion conversion = to_conversion(args);
  const Scaling& scaling = conversion.scaling;
  const bool powers_of_two = scaling.scales.type == DType::e8m0;
  if (args.scaling.scales.batch != conversion.batch) {
    refuse(kNames.scales, " has shape ", Shape{args.scaling.scales}, "; to be written it must have the codes' batch, ",
           conversion.batch);
  }
  if (scaling.zero_points.present()) refuse(kNames.zero_points, " is given, but int4 is quantised without any");
  if (conversion.given_global && !scaling.global.present())
    refuse("given_global is set, but there is no ", kNames.global);
  if (args.scaling.global_scale.rows == 2)
    refuse(kNames.global, " has a value for each half; quantise the halves one at a time");
  if (powers_of_two && scaling.global.present()) {
    refuse(kNames.global, " is given, but ", row_of(scaling.format).name, " is quantised without one");
  }
  if (!powers_of_two && conversion.rounding != Rounding::ceil) {
    refuse("rounding is set for ", row_of(scaling.format).name, "; only mxfp4 and mxfp8 have a choice of rounding");
  }
  require_distinct_elements("codes", as_bytes(args.codes), conversion.codes);
  require_distinct_elements(kNames.scales, stored_scales(args.scaling), scaling.scales);
  if (!conversion.given_global) require_distinct_elements(kNames.global, args.scaling.global_scale, scaling.global);
  return conversion;
}

BothForms to_both_forms(const plumb_quantize_args& args, const plumb_quantize_args& transposed) {
  const Conversion first = to_quantization(args), second = to_quantization(transposed);
  const Operand &x = first.values, &y = second.values;
  if (std::tie(x.address, x.type, first.batch, first.rows, first.k, x.batch_stride, x.row_stride, x.col_stride) !=
      std::tie(y.address, y.type, second.batch, second.k, second.rows, y.batch_stride, y.col_stride, y.row_stride)) {
    refuse("transposed.values has shape ", Shape{transposed.values}, " and args.values has shape ", Shape{args.values},
           "; they must be one matrix, with rows and columns swapped");
  }
  if (first.device != second.device)
    refuse("transposed.device is ", second.device, "; it must be args.device, ", first.device);
  return {first, second, {.pdl = first.options.pdl && second.options.pdl}, first.device};
}

struct Parts {
  Parts(const plumb_quantize_args& args, const Conversion& conversion)
      : values(region("values", args.values, conversion.values)),
        codes(region("codes", as_bytes(args.codes), conversion.codes)),
        scales(scales_region(kNames, args.scaling, conversion.scaling)),
        global(region(kNames.global, args.scaling.global_scale, conversion.scaling.global)),
        zero_points(region(kNames.zero_points, args.zero_points, conversion.scaling.zero_points)),
        offsets(offsets_region("groups.data", conversion.offsets)) {}

  Region values, codes, scales, global, zero_points, offsets;
};

/// The first `written` regions must share no memory with any other.
void require_outputs_apart(std::span<const Region> regions, std::size_t written) {
  for (std::size_t output = 0; output < written; ++output) {
    for (const Region& other : regions.subspan(output + 1)) {
      require_apart(regions[output], other, "what is written must share no memory with another argument");
    }
  }
}

}  // namespace

Conversion validate_query(const plumb_quantize_args* args) { return to_quantization(read_args(args)); }

Conversion validate_quantize(const plumb_quantize_args* args, const void* workspace, std::size_t workspace_bytes) {
  const plumb_quantize_args given = read_args(args);
  const Conversion conversion = to_quantization(given);
  const Parts parts(given, conversion);
  require_outputs_apart(std::array{workspace_region(workspace, workspace_bytes), parts.codes, parts.scales,
                                   parts.global, parts.values, parts.offsets},
                        conversion.given_global ? 3 : 4);
  return conversion;
}

BothForms validate_query(const plumb_quantize_args* args, const plumb_quantize_args* transposed) {
  return to_both_forms(read_args(args), read_args(transposed, "transposed"));
}

BothForms validate_quantize(const plumb_quantize_args* args, const plumb_quantize_args* transposed,
                            const void* workspace, std::size_t workspace_bytes) {
  const plumb_quantize_args given = read_args(args), other = read_args(transposed, "transposed");
  const BothForms both = to_both_forms(given, other);
  const Parts first(given, both.straight);
  Parts second(other, both.transposed);
  second.codes.name = "transposed.codes";
  second.scales.name = "transposed.scaling.scales";
  second.global.name = "transposed.scaling.global_scale";
  std::array regions{workspace_region(workspace, workspace_bytes),
                     first.codes,
                     first.scales,
                     second.codes,
                     second.scales,
                     first.global,
                     second.global,
                     first.values,
                     first.offsets,
                     second.offsets};
  if (both.straight.given_global) std::swap(regions[5], regions[6]);  // One that is written comes first.
  require_outputs_apart(regions, 5 + int{!both.straight.given_global} + int{!both.transposed.given_global});
  return both;
}

Conversion validate_dequantize(const plumb_quantize_args* args) {
  const plumb_quantize_args given = read_args(args);
  Conversion conversion = to_conversion(given);
  conversion.to_values = true;
  require_distinct_elements("values", given.values, conversion.values);
  const Parts parts(given, conversion);
  require_outputs_apart(
      std::array{parts.values, parts.codes, parts.scales, parts.global, parts.zero_points, parts.offsets}, 1);
  return conversion;
}

}  // namespace plumb::detail
