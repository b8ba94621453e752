#include "problem/lines.hpp"

#include <algorithm>

#include "plumb/core/multiple.hpp"

namespace plumb::detail {
namespace {

/// Where lines overlap, a copy can be larger than any memory, and than any integer.
std::int64_t capped_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kMaxSpanBytes : std::min(product, kMaxSpanBytes);
}

}  // namespace

Lines repack_source(const Lines& lines) {
  // Very short lines would be mostly padding, and narrow tiles take only K-major operands.
  constexpr int kThin = 32;
  return lines.major == Major::mn && lines.length <= kThin && lines.count > lines.length ? lines.crosswise() : lines;
}

Lines aligned_copy(const Lines& lines, std::uintptr_t address) {
  Lines copy = lines;
  const std::int64_t line_bytes = copy.length * copy.element_bytes;
  // Lines that start on 128 bytes cost TMA the fewest L2 requests.
  const std::int64_t pitch_bytes =
      line_bytes >= 256 ? round_up<128>(line_bytes).value() : round_up<16>(line_bytes).value();
  copy.address = address;
  copy.step = 1;
  copy.pitch = pitch_bytes / copy.element_bytes;
  copy.batch_stride = capped_product(copy.count, copy.pitch);
  return copy;
}

std::int64_t bytes_of_copy(const Lines& copy) {
  return capped_product(copy.batch, copy.batch_stride * copy.element_bytes);
}

}  // namespace plumb::detail
