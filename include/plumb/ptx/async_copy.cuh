#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

/// Reads `valid_bytes` from global memory, and fills the rest of `Bytes` with zeros.
template <int Bytes>
PLUMB_DEVICE void cp_async(std::uint32_t to, std::uint64_t from, int valid_bytes) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid_bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(valid_bytes), "n"(Bytes)
                 : "memory");
  }
}

/// 16 bytes, under a predicate: unlike a branch, it lets the copy be scheduled among the instructions around it.
PLUMB_DEVICE void cp_async_if(bool enabled, std::uint32_t to, std::uint64_t from) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16;}" ::"r"(to),
               "l"(from), "r"(int{enabled})
               : "memory");
}

/// 16 bytes. If they miss L2, it fetches the 256 around them.
PLUMB_DEVICE void cp_async_promoted(std::uint32_t to, std::uint64_t from) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

PLUMB_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int InFlight>
PLUMB_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(InFlight) : "memory");
}

}  // namespace plumb::ptx
