#include "plan/lines.hpp"

#include <cstdlib>

#include "plumb/core/multiple.hpp"

namespace plumb::detail {

Lines lines_of(const Operand& operand, std::int64_t batch, std::int64_t extent, std::int64_t k) {
  const Lines along_k{.address = operand.address,
                      .batch = operand.batch_stride == 0 ? 1 : batch,
                      .count = extent,
                      .length = k,
                      .batch_stride = operand.batch_stride,
                      .pitch = operand.row_stride,
                      .step = operand.col_stride,
                      .element_bytes = size_of(operand.type),
                      .major = Major::k};
  if (along_k.step == 1) return along_k;
  if (along_k.pitch == 1) return along_k.crosswise();
  // A line of one element is contiguous whatever its stride.
  if (k == 1 || extent == 1) {
    Lines lines = k == 1 ? along_k : along_k.crosswise();
    lines.step = 1;
    return lines;
  }
  return std::abs(along_k.step) <= std::abs(along_k.pitch) ? along_k : along_k.crosswise();
}

Fit fit_of(const Lines& lines) {
  constexpr std::int64_t kStrideLimit = std::int64_t{1} << 35;  // TMA's 2^40 bytes, for 8 lines of 4-byte elements.
  const std::int64_t chunk = 16 / lines.element_bytes;
  const bool forward_lines = lines.count == 1 || (lines.pitch >= lines.length && lines.pitch < kStrideLimit);
  const bool whole_chunk_batches =
      lines.batch_stride >= 0 && lines.batch_stride < kStrideLimit && lines.batch_stride % chunk == 0;
  if (lines.step != 1 || !forward_lines || !whole_chunk_batches) return Fit::scattered;
  if (lines.address % 16 == 0 && lines.pitch % chunk == 0) return Fit::aligned;
  return lines.count >= 8 ? Fit::shiftable : Fit::scattered;
}

Lines repack_source(const Lines& lines) {
  // Very short lines would be mostly padding, and narrow tiles take only K-major operands.
  constexpr int kThin = 32;
  return lines.major == Major::mn && lines.length <= kThin && lines.count > lines.length ? lines.crosswise() : lines;
}

Lines repacked(const Lines& lines, std::uintptr_t address) {
  Lines copy = repack_source(lines);
  const std::int64_t line_bytes = copy.length * copy.element_bytes;
  // Lines that start on 128 bytes cost TMA the fewest L2 requests.
  const std::int64_t pitch_bytes = line_bytes >= 256 ? round_up<128>(line_bytes).value() : round_up<16>(line_bytes).value();
  copy.address = address;
  copy.step = 1;
  copy.pitch = pitch_bytes / copy.element_bytes;
  copy.batch_stride = copy.count * copy.pitch;
  return copy;
}

}  // namespace plumb::detail
