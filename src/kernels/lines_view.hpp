// Lines as the typed views that tensor maps are made of.
#pragma once

#include <optional>

#include "plumb/gemm/feed.hpp"
#include "problem/lines.hpp"

namespace plumb::detail {

/// Nothing unless they are aligned. TMA wants a stride of whole chunks even where there is one line or one matrix.
template <class T = Half>
PLUMB_HOST_DEVICE auto aligned_view(const Lines& lines) {
  using Stride = typename AlignedRows<T>::Stride;
  const Stride whole_line = round_up<16 / sizeof(T)>(lines.length);
  const auto view_of = [&](const AlignedRows<T>& rows) {
    return View{rows.first, Tuple{lines.batch, lines.count, lines.length},
                Tuple{lines.batch > 1 ? rows.batch_stride : Stride(Constant<16 / sizeof(T)>{}),
                      lines.count > 1 ? rows.row_stride : whole_line, Constant<1>{}}};
  };
  const auto rows = aligned_lines<T>(lines);
  return rows ? std::optional(view_of(*rows)) : std::nullopt;
}

/// For lines of Fit::shiftable.
inline auto shiftable_view(const Lines& lines) {
  return View{unsafe_assume<Half, Space::global>(lines.address), Tuple{lines.batch, lines.count, lines.length},
              Tuple{as_multiple<8>(lines.batch > 1 ? lines.batch_stride : 8).value(), lines.pitch, Constant<1>{}}};
}

}  // namespace plumb::detail
