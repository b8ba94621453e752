#include "plan/profile.hpp"

#include "steps/warp_tiles.hpp"

namespace plumb::detail {
namespace {

InputProfile profile_of(const Lines& lines, const Scaling& scaling, WeightScales weight_scales) {
  const Lines copy = repacked(lines);
  const std::uint64_t starts = lines.address | lines.pitch * lines.element_bytes;
  return {.repacked_bytes = bytes_of_copy(copy),
          .format = scaling.format,
          .weight_scales = weight_scales,
          .whole_blocks = scaling.first_row % kFp8Block == 0,
          .fit = fit_of(lines),
          .major = lines.major,
          .repacked_major = copy.major,
          .access = direct::access_of(lines),
          .load_width = static_cast<std::uint8_t>(warp_tiles::load_width(lines)),
          .broadcast = lines.batch == 1,
          .unit_step = repack_source(lines).step == 1,
          .whole_lines = starts % 128 == 0,
          .whole_sectors = starts % 32 == 0};
}

OutputProfile profile_of(const Output& output) {
  const Operand& d = output.d;
  const int bytes = size_of(d.type);
  return {.element_bytes = bytes,
          .contiguous_rows = d.col_stride == 1,
          .aligned = (d.address | (d.row_stride | d.batch_stride) * bytes) % 16 == 0,
          .reads_c = output.c.present(),
          .c_in_chunks = output.c.present() && output.c.type != DType::f32 && aligned_rows<Half>(output.c),
          .adds_bias = output.bias.present(),
          .costly_activation = !is_cheap(output.activation)};
}

}  // namespace

WeightScales weight_scales_of(const Scaling& scaling, std::int64_t batch, std::int64_t rows, std::int64_t k) {
  if (!is_fp4(scaling.format)) return {.group_shift = scaling.group_shift};
  const Lines lines = lines_of(scaling.scales, batch, rows, scaling.columns(k));
  return {.aligned = lines.major == Major::k && fit_of(lines) == Fit::aligned};
}

Reads reads_of(const Problem& problem) {
  const Format a = problem.a_scaling.format, b = problem.b_scaling.format;
  if (problem.w4a8()) return a == Format::int4 || b == Format::int4 ? Reads::int4_by_fp8 : Reads::mxfp4_by_fp8;
  if (is_fp8(a)) return Reads::fp8_by_fp8;
  if (a == Format::mxfp8) return Reads::mxfp8;
  if (a == Format::int4 || b == Format::int4) return Reads::int4_by_halves;
  if (is_fp4(a) || is_fp4(b)) return is_fp4(a) && is_fp4(b) ? Reads::fp4_by_fp4 : Reads::fp4_by_halves;
  if (problem.a.type != DType::f32) return Reads::halves;
  return problem.options.tf32 ? Reads::floats_as_tf32 : Reads::floats;
}

Profile profile_of(const Problem& problem, const Target& target) {
  return {.batch = static_cast<int>(problem.batch),
          .m = static_cast<int>(problem.m),
          .n = static_cast<int>(problem.n),
          .k = problem.k,
          .reads = reads_of(problem),
          .element_bytes = size_of(problem.a.type),
          .walks = problem.walk.present(),
          .a = profile_of(lines_of_a(problem), problem.a_scaling,
                          weight_scales_of(problem.a_scaling, problem.batch, problem.m, problem.k)),
          .b = profile_of(lines_of_b(problem), problem.b_scaling,
                          weight_scales_of(problem.b_scaling, problem.batch, problem.n, problem.k)),
          .d = profile_of(problem.output),
          .options = problem.options,
          .target = target};
}

}  // namespace plumb::detail
