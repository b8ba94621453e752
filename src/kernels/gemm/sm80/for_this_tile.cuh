#pragma once

#include "plumb/ptx/thread.cuh"

namespace plumb::detail {

/// The same value. For SM120 the addresses made from it would be kept from tile to tile, and spill.
template <class Word>
PLUMB_DEVICE Word for_this_tile(Word value) {
#if __CUDA_ARCH__ >= 1200
  return ptx::opaque(value);
#else
  return value;
#endif
}

}  // namespace plumb::detail
