#include "plan/profile.hpp"

namespace plumb::detail {
namespace {

InputProfile profile_of(const Lines& lines, const Scaling& scaling) {
  const Lines copy = repacked(lines);
  const std::uint64_t starts = lines.address | lines.pitch * lines.element_bytes;
  return {.repacked_bytes = bytes_of_copy(copy),
          .format = scaling.format,
          .whole_blocks = scaling.first_row % kFp8Block == 0,
          .fit = fit_of(lines),
          .major = lines.major,
          .repacked_major = copy.major,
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
          .costly_activation = output.activation > Activation::relu};
}

}  // namespace

Profile profile_of(const Problem& problem, const Gpu& gpu) {
  return {.batch = static_cast<int>(problem.batch),
          .m = static_cast<int>(problem.m),
          .n = static_cast<int>(problem.n),
          .k = problem.k,
          .element_bytes = size_of(problem.a.type),
          .a = profile_of(lines_of_a(problem), problem.a_scaling),
          .b = profile_of(lines_of_b(problem), problem.b_scaling),
          .d = profile_of(problem.output),
          .options = problem.options,
          .gpu = gpu};
}

}  // namespace plumb::detail
