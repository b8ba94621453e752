// Blackwell's tensor cores and tensor memory, for a pair of blocks: ranks 0 and 1 of a cluster of two.
#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

/// Orders all that the cluster's threads have done before it.
PLUMB_DEVICE void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// The same place in the even block's shared memory.
PLUMB_DEVICE std::uint32_t in_even_block(std::uint32_t address) {
  std::uint32_t remote = 0;
  asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(remote) : "r"(address));
  return remote;
}

// Loads into this block that complete on a barrier of the even one. Coordinates are innermost first.
PLUMB_DEVICE void tma_load_for_pair(std::uint32_t to, const void* map, const int (&at)[2], std::uint32_t barrier,
                                    std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%4, %5}], [%2], %3;" ::"r"(to),
      "l"(map), "r"(barrier), "l"(policy), "r"(at[0]), "r"(at[1])
      : "memory");
}
PLUMB_DEVICE void tma_load_for_pair(std::uint32_t to, const void* map, const int (&at)[3], std::uint32_t barrier,
                                    std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%4, %5, %6}], [%2], %3;" ::"r"(to),
      "l"(map), "r"(barrier), "l"(policy), "r"(at[0]), "r"(at[1]), "r"(at[2])
      : "memory");
}

/// One whole warp of each block. The columns' address arrives in shared memory, at `result`.
template <int Columns>
PLUMB_DEVICE void tcgen05_alloc(std::uint32_t result) {
  asm volatile("tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(result), "n"(Columns)
               : "memory");
}

template <int Columns>
PLUMB_DEVICE void tcgen05_dealloc(std::uint32_t address) {
  asm volatile("tcgen05.dealloc.cta_group::2.sync.aligned.b32 %0, %1;" ::"r"(address), "n"(Columns) : "memory");
}

// These extend a barrier between threads to their tcgen05 instructions.
PLUMB_DEVICE void tcgen05_fence_before_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
PLUMB_DEVICE void tcgen05_fence_after_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

/// One thread of the even block. `instruction` holds the shape, the types and the layouts.
PLUMB_DEVICE void tcgen05_mma_f16(std::uint32_t sums, std::uint64_t a, std::uint64_t b, std::uint32_t instruction,
                                  bool add) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %4, 0; tcgen05.mma.cta_group::2.kind::f16 [%0], %1, %2, %3, p;}" ::"r"(sums),
      "l"(a), "l"(b), "r"(instruction), "r"(int{add})
      : "memory");
}

PLUMB_DEVICE void tcgen05_mma_f8(std::uint32_t sums, std::uint64_t a, std::uint64_t b, std::uint32_t instruction,
                                 bool add) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %4, 0; tcgen05.mma.cta_group::2.kind::f8f6f4 [%0], %1, %2, %3, p;}" ::"r"(sums),
      "l"(a), "l"(b), "r"(instruction), "r"(int{add})
      : "memory");
}

/// Codes of 4 or 8 bits. Each `Block` of them have a scale, which lies in tensor memory.
template <int Bits, int Block>
PLUMB_DEVICE void tcgen05_mma_scaled(std::uint32_t sums, std::uint64_t a, std::uint64_t b, std::uint32_t instruction,
                                     std::uint32_t scales_a, std::uint32_t scales_b, bool add) {
// NOLINTBEGIN(bugprone-macro-parentheses): asm takes string literals.
#define PLUMB_MMA(KIND)                                                                      \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %6, 0; tcgen05.mma.cta_group::2." KIND         \
               " [%0], %1, %2, %3, [%4], [%5], p;}" ::"r"(sums),                             \
               "l"(a), "l"(b), "r"(instruction), "r"(scales_a), "r"(scales_b), "r"(int{add}) \
               : "memory")
  // NOLINTEND(bugprone-macro-parentheses)
  if constexpr (Block == 16) PLUMB_MMA("kind::mxf4nvf4.block_scale.block16");
  if constexpr (Block == 32 && Bits == 4) PLUMB_MMA("kind::mxf4.block_scale.block32");
  if constexpr (Block == 32 && Bits == 8) PLUMB_MMA("kind::mxf8f6f4.block_scale.block32");
#undef PLUMB_MMA
}

/// In both blocks, from 32 rows of 16 bytes to four columns of each quarter of the lanes.
PLUMB_DEVICE void tcgen05_cp(std::uint32_t to, std::uint64_t from) {
  asm volatile("tcgen05.cp.cta_group::2.32x128b.warpx4 [%0], %1;" ::"r"(to), "l"(from) : "memory");
}

/// Arrives at this barrier in both blocks, once all that this thread has started on the tensor cores is done.
PLUMB_DEVICE void tcgen05_commit(std::uint32_t barrier) {
  asm volatile(
      "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;" ::"r"(
          barrier),
      "h"(std::uint16_t{0b11})
      : "memory");
}

/// Starts a warp's load of 16 lanes by 8 columns, in the layout of mma.sync's sums.
PLUMB_DEVICE void tcgen05_ld(float& x, float& y, float& z, float& w, std::uint32_t address) {
  asm volatile("tcgen05.ld.sync.aligned.16x256b.x1.b32 {%0, %1, %2, %3}, [%4];"
               : "=f"(x), "=f"(y), "=f"(z), "=f"(w)
               : "r"(address)
               : "memory");
}

PLUMB_DEVICE void tcgen05_wait_ld() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }

}  // namespace plumb::ptx
