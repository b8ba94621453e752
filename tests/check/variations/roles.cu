// Warps with roles, as attention kernels for Blackwell have them.
#include "helpers.cuh"

// The tile count is chosen between a value and 0. It is tested for 0, and then for size.
INLINE unsigned tiles_of(int rows, int keys) {
  unsigned tiles;
  asm("{ .reg .pred p; setp.gt.s32 p, %1, 0; selp.u32 %0, %2, 0, p; }" : "=r"(tiles) : "r"(rows), "r"(keys >> 7));
  return tiles;
}

// Keeps the compiler from merging the two tests.
#define WAIT_UNLESS(test, tiles) asm volatile("{ .reg .pred p; setp." test "; @!p griddepcontrol.wait; }" ::"r"(tiles) : "memory")

KERNEL first_tile_waits_for_the_rest(int* out, int rows, int keys) {
  const unsigned tiles = tiles_of(rows, keys);
  WAIT_UNLESS("eq.u32 p, %0, 0", tiles);
  if (tiles >= 2) out[0] = 1;
  grid_wait();
}

KERNEL only_an_empty_block_skips_the_wait(int* out, int rows, int keys) {
  const unsigned tiles = tiles_of(rows, keys);
  WAIT_UNLESS("ge.u32 p, %0, 2", tiles);
  if (tiles == 0) out[0] = 1;
  grid_wait();
}

KERNEL empty_block_writes_early(int* out, int rows, int keys) {
  const unsigned tiles = tiles_of(rows, keys);
  WAIT_UNLESS("eq.u32 p, %0, 0", tiles);
  if (tiles < 2) out[0] = 1;  // <- pdl-early-write
  grid_wait();
}

// Four warps hand each tile to a fifth, at two named barriers in turn.
template <bool kWaitFirst>
INLINE void produce(int tiles) {
  if (kWaitFirst) grid_wait();
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) asm volatile("bar.arrive %0, 160;" ::"r"(5 + (tile & 1)) : "memory");
  grid_wait();
}

INLINE void take(int tile) { asm volatile("bar.sync %0, 160;" ::"r"(5 + (tile & 1)) : "memory"); }

BOUNDED(192) handed_over_after_the_wait(int* out, int tiles) {
  if (threadIdx.x < 128) return produce<true>(tiles);
  if (threadIdx.x >= 160) return;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    take(tile);
    out[tile] = 1;
  }
}

BOUNDED(192) handed_over_before_the_wait(int* out, int tiles) {
  if (threadIdx.x < 128) return produce<false>(tiles);
  if (threadIdx.x >= 160) return;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    take(tile);
    out[tile] = 1;  // <- pdl-early-write
  }
}
