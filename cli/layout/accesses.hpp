#pragma once

#include <cstdint>
#include <vector>

#include "plumb/layout/swizzled_layout.hpp"

namespace plumb::cli {

/// How a block of threads reads or writes a tile of shared memory that starts on bank 0.
struct Accesses {
  struct Element {
    std::int64_t thread = -1;  // The first thread that holds it, if any does.
    std::int64_t value = 0;
    int bank = 0;
    int conflict = 1;  // The most different words of its bank that are wanted together with it.
  };

  std::vector<Element> elements;  // By index of the tile.
  int vector = 1;                 // Values in one access.
  int worst_conflict = 1;
};

/// `thread_value` maps (thread, value) to an index of `tile`. Each access is as wide as the offsets allow for every
/// thread, up to `max_vector` values and 16 bytes.
Accesses analyse_accesses(const SwizzledLayout& tile, const Layout& thread_value, int element_bits, int max_vector);

}  // namespace plumb::cli
