#pragma once

#include <cstdint>

#include "plumb/core/format.hpp"

namespace plumb::detail {

/// The offsets of a K split. They are clamped as a Problem's are.
struct Offsets {
  std::uintptr_t address = 0;
  std::int64_t count = kUnsplit;
  int index_bytes = 4;
};

}  // namespace plumb::detail
