// The tensor memory accelerator. Coordinates are innermost first.
#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

PLUMB_DEVICE void prefetch_tensormap(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

/// Any other policy, evict_normal too, stops L2 from merging the requests of blocks that want the same data.
PLUMB_DEVICE std::uint64_t l2_default_policy() {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(policy));
  return policy;
}

PLUMB_DEVICE std::uint64_t l2_evict_first() {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// NOLINTBEGIN(bugprone-macro-parentheses): asm takes string literals.
#define PLUMB_DEFINE_TMA(RANK, COORDINATES, ...)                                                                 \
  PLUMB_DEVICE void tma_load(std::uint32_t to, const void* map, const int (&at)[RANK], std::uint32_t barrier,    \
                             std::uint64_t policy) {                                                             \
    asm volatile("cp.async.bulk.tensor." #RANK                                                                   \
                 "d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"                          \
                 " [%0], [%1, " COORDINATES "], [%2], %3;" ::"r"(to),                                            \
                 "l"(map), "r"(barrier), "l"(policy), "n"(0), __VA_ARGS__                                        \
                 : "memory");                                                                                    \
  }                                                                                                              \
  PLUMB_DEVICE void tma_load_multicast(std::uint32_t to, const void* map, const int (&at)[RANK],                 \
                                       std::uint32_t barrier, std::uint64_t policy, std::uint16_t blocks) {      \
    asm volatile("cp.async.bulk.tensor." #RANK                                                                   \
                 "d.shared::cluster.global.mbarrier::complete_tx::bytes"                                         \
                 ".multicast::cluster.L2::cache_hint [%0], [%1, " COORDINATES "], [%2], %4, %3;" ::"r"(to),      \
                 "l"(map), "r"(barrier), "l"(policy), "h"(blocks), __VA_ARGS__                                   \
                 : "memory");                                                                                    \
  }                                                                                                              \
  PLUMB_DEVICE void tma_prefetch(const void* map, const int (&at)[RANK]) {                                       \
    asm volatile("cp.async.bulk.prefetch.tensor." #RANK "d.L2.global [%0, " COORDINATES "];" ::"l"(map), "n"(0), \
                 "n"(0), "n"(0), "n"(0), __VA_ARGS__);                                                           \
  }                                                                                                              \
  PLUMB_DEVICE void tma_store(const void* map, const int (&at)[RANK], std::uint32_t from) {                      \
    asm volatile("cp.async.bulk.tensor." #RANK "d.global.shared::cta.bulk_group [%1, " COORDINATES               \
                 "], [%0];" ::"r"(from),                                                                         \
                 "l"(map), "n"(0), "n"(0), "n"(0), __VA_ARGS__                                                   \
                 : "memory");                                                                                    \
  }
// NOLINTEND(bugprone-macro-parentheses)
// The unused "n" operands put the coordinates at the same numbers in every form.
PLUMB_DEFINE_TMA(2, "{%5, %6}", "r"(at[0]), "r"(at[1]))
PLUMB_DEFINE_TMA(3, "{%5, %6, %7}", "r"(at[0]), "r"(at[1]), "r"(at[2]))
PLUMB_DEFINE_TMA(4, "{%5, %6, %7, %8}", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]))
PLUMB_DEFINE_TMA(5, "{%5, %6, %7, %8, %9}", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]))
#undef PLUMB_DEFINE_TMA

/// Both addresses and the size are multiples of 16.
PLUMB_DEVICE void bulk_store(std::uint64_t to, std::uint32_t from, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from), "r"(bytes)
               : "memory");
}

PLUMB_DEVICE void bulk_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but the latest `InFlight` groups of this thread have read their source.
template <int InFlight>
PLUMB_DEVICE void bulk_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(InFlight) : "memory");
}

/// Waits until all but the latest `InFlight` groups of this thread are complete.
template <int InFlight>
PLUMB_DEVICE void bulk_wait() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(InFlight) : "memory");
}

/// Lets TMA and wgmma see this thread's ordinary writes to shared memory.
PLUMB_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace plumb::ptx
