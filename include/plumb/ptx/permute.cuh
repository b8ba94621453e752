#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

/// Each of the four low nibbles of `picks` picks one of eight bytes. Unlike in __byte_perm, a nibble's top bit counts:
/// the result is then filled with that byte's top bit.
PLUMB_DEVICE std::uint32_t permute(std::uint32_t low, std::uint32_t high, std::uint32_t picks) {
  std::uint32_t bytes = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(picks));
  return bytes;
}

}  // namespace plumb::ptx
