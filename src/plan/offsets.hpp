#pragma once

#include <cstdint>

namespace plumb::detail {

/// The offsets of a K split. They are clamped as a GroupedProblem's are.
struct Offsets {
  std::uintptr_t address = 0;
  std::int64_t count = -1;  ///< -1 if K is not split.
  int index_bytes = 4;
};

}  // namespace plumb::detail
