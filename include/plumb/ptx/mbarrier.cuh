#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

PLUMB_DEVICE void mbarrier_init(std::uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

PLUMB_DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

PLUMB_DEVICE void mbarrier_arrive(std::uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// Arrives at the barrier that has this address in block `rank` of the cluster.
PLUMB_DEVICE void mbarrier_arrive_remote(std::uint32_t barrier, int rank) {
  asm volatile(
      "{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      " mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

PLUMB_DEVICE void mbarrier_arrive_expect_tx(std::uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// Stores 16 bytes at this address in block `rank` of the cluster, and counts them at that block's barrier.
PLUMB_DEVICE void st_async(std::uint32_t to, const std::uint32_t (&words)[4], std::uint32_t barrier, int rank) {
  asm volatile(
      "{.reg .b32 at, counter; mapa.shared::cluster.u32 at, %0, %2; mapa.shared::cluster.u32 counter, %1, %2;"
      " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [at], {%3, %4, %5, %6}, [counter];}" ::"r"(
          to),
      "r"(barrier), "r"(rank), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
      : "memory");
}

/// Keeps the barrier's phase from ending before this thread's earlier cp.async copies have.
PLUMB_DEVICE void mbarrier_track_cp_async(std::uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/// Unlike the next, it never suspends the thread.
PLUMB_DEVICE bool mbarrier_test_wait(std::uint32_t barrier, int parity) {
  std::uint32_t done = 0;
  asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
               : "=r"(done)
               : "r"(barrier), "r"(parity)
               : "memory");
  return done != 0;
}

PLUMB_DEVICE bool mbarrier_try_wait(std::uint32_t barrier, int parity) {
  std::uint32_t done = 0;
  asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
               : "=r"(done)
               : "r"(barrier), "r"(parity)
               : "memory");
  return done != 0;
}

}  // namespace plumb::ptx
