// Typed views of lines whose fit_of() has been checked.
#pragma once

#include "plan/lines.hpp"
#include "plumb/gemm/feed.hpp"

namespace plumb::detail {

/// TMA wants a stride of whole chunks even where there is one line or one matrix.
template <class T = Half>
PLUMB_HOST_DEVICE auto batch_stride_of(const Lines& lines) {
  return round_up<16 / sizeof(T)>(lines.batch > 1 ? lines.batch_stride : 1);
}

PLUMB_HOST_DEVICE auto shiftable_view(const Lines& lines) {
  return View{unsafe_assume<Half, Space::global>(lines.address), Tuple{lines.batch, lines.count, lines.length},
              Tuple{batch_stride_of(lines), lines.pitch, Constant<1>{}}};
}

template <class T = Half>
PLUMB_HOST_DEVICE auto aligned_view(const Lines& lines) {
  return View{unsafe_assume<T, Space::global, 16>(lines.address), Tuple{lines.batch, lines.count, lines.length},
              Tuple{batch_stride_of<T>(lines), round_up<16 / sizeof(T)>(lines.count > 1 ? lines.pitch : lines.length),
                    Constant<1>{}}};
}

}  // namespace plumb::detail
