#pragma once

#include <plumb/core/error.hpp>
#include <plumb/tile/view.hpp>

namespace example {

/// TMA needs pointers and rows of whole 16-byte chunks. A view that does not prove them would not compile.
template <class T>
auto packed_matrix(T* data, int rows, int cols) {
  const auto pointer = plumb::global_ptr(data).template aligned<16>();
  const auto length = plumb::as_multiple<8>(cols);
  if (!pointer || !length) {
    throw plumb::Error(PLUMB_INVALID_ARGUMENT,
                       "this GEMM needs 16-byte aligned matrices, and N and K that are multiples of 8");
  }
  return plumb::row_major(*pointer, rows, *length, *length);
}

}  // namespace example
