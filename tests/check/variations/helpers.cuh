// Each kernel in this folder is right, but for the lines that end in `// <- RULE`.
// A `// assume:` line gives facts about the kernel below it.
#pragma once

#define KERNEL extern "C" __global__ void
#define BOUNDED(threads) extern "C" __global__ void __launch_bounds__(threads)
#define INLINE __device__ __forceinline__

template <class Wide, class T>
INLINE Wide* as(T* pointer) {
  return (Wide*)pointer;
}

INLINE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
INLINE void grid_wait() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

INLINE void init(unsigned barrier, int count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

INLINE void arrive(unsigned barrier) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory"); }

INLINE void expect(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

INLINE void await(unsigned barrier, int parity) {
  asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }" ::"r"(barrier),
               "r"(parity)
               : "memory");
}

INLINE void fetch(void* to, const void* from, int bytes, unsigned barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(to)),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}

INLINE bool elect() {
  unsigned chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}
