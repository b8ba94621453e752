// Typed views of 16-bit lines whose fit_of() has been checked.
#pragma once

#include "plan/lines.hpp"
#include "plumb/gemm/feed.hpp"

namespace plumb::detail {

/// TMA wants a stride of whole chunks even where there is one line or one matrix.
PLUMB_HOST_DEVICE auto batch_stride_of(const Lines& lines) {
  return round_up<8>(lines.batch > 1 ? lines.batch_stride : 8);
}

PLUMB_HOST_DEVICE auto shiftable_view(const Lines& lines) {
  return View{unsafe_assume<Half, Space::global>(lines.address), Tuple{lines.batch, lines.count, lines.length},
              Tuple{batch_stride_of(lines), lines.pitch, Constant<1>{}}};
}

PLUMB_HOST_DEVICE auto aligned_view(const Lines& lines) {
  return View{unsafe_assume<Half, Space::global, 16>(lines.address), Tuple{lines.batch, lines.count, lines.length},
              Tuple{batch_stride_of(lines), round_up<8>(lines.count > 1 ? lines.pitch : lines.length), Constant<1>{}}};
}

}  // namespace plumb::detail
