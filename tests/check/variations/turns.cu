#include "helpers.cuh"

// A scheduler thread hands tiles to two groups, each through a barrier of its own.
struct Turns {
  unsigned long long full[2];

  INLINE unsigned of(int group) const { return shared_address(full + group); }
  INLINE unsigned mine() const { return threadIdx.x < 128 ? of(0) : of(1); }

  INLINE void set_up() const {
    if (threadIdx.x == 0) init(of(0), 1), init(of(1), 1);
    __syncthreads();
  }
};

KERNEL first_tiles_come_early(int* out, int tiles) {
  __shared__ Turns turns;
  turns.set_up();
  if (threadIdx.x == 256) {
    arrive(turns.of(0));
    arrive(turns.of(1));
    grid_wait();
    for (int tile = 0; tile < tiles; ++tile) arrive(turns.of(tile & 1));
  } else if (threadIdx.x < 256) {
    await(turns.mine(), 0);
    out[0] = 1;  // <- pdl-early-write
#pragma unroll 1
    for (int tile = 0, parity = 1; tile < tiles; ++tile, parity ^= 1) {
      await(turns.of(threadIdx.x / 128), parity);
      out[tile] = 2;
    }
  }
}

KERNEL one_group_gets_two_early(int* out) {
  __shared__ Turns turns;
  turns.set_up();
  if (threadIdx.x == 256) {
    arrive(turns.of(0));
    arrive(turns.of(1));
    arrive(turns.of(0));
    grid_wait();
    arrive(turns.of(1));
  } else if (threadIdx.x < 256) {
    await(turns.mine(), 0);
    await(turns.of(threadIdx.x / 128), 1);
    if (threadIdx.x == 5) out[0] = 1;  // <- pdl-early-write
    __nanosleep(1);
    if (threadIdx.x == 200) out[1] = 2;
  }
}
