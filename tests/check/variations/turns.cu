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

// Only the scheduler's thread is given the barrier's address. The others hold a null one, which they never use.
KERNEL address_set_in_a_branch(int* out, int tiles) {
  __shared__ Turns storage[2];
  const Turns& turns = storage[1];  // A null address is then none of them.
  turns.set_up();
  unsigned full;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 256; mov.u32 %0, 0; @p bra IDLE; mov.u32 %0, %2;"
               "FREE: mbarrier.try_wait.parity.shared.b64 p, [%2 + -8], 1; @!p bra FREE;"
               "mbarrier.arrive.shared.b64 _, [%2]; IDLE: }"
               : "=&r"(full)
               : "r"(threadIdx.x), "r"(turns.of(1))
               : "memory");
  await(turns.of(1), 0);
  if (threadIdx.x == 256) {
    arrive(full);
    grid_wait();
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) arrive(turns.of(0) + 8 * (tile & 1));
  } else {
    await(turns.of(1), 1);
    out[0] = 1;  // <- pdl-early-write
    await(turns.of(1), 0);
    out[1] = 2;
  }
}

// Nothing bounds the stage, but a barrier with another count is no part of its array.
KERNEL stages_known_at_run_time(int* out, int stage) {
  __shared__ unsigned long long barriers[3];
  const unsigned empty = shared_address(barriers), done = shared_address(barriers + 2);
  if (threadIdx.x == 0) init(empty, 128), init(empty + 8, 128), init(done, 1);
  __syncthreads();
  if (threadIdx.x == 128) {
    grid_wait();
    arrive(done);
  } else if (threadIdx.x < 128) {
    arrive(empty + 8 * stage);
    await(done, 0);
    out[threadIdx.x] = 1;
  }
}

// The number of stages is an argument, and the turn runs twice round the ring. Only with no stage at all would the
// first wait for data pass at once.
struct Ring {
  unsigned long long full[4], empty[4];

  INLINE void set_up() const {
    for (int i = 0; i < 4 && threadIdx.x == 0; ++i)
      init(shared_address(full + i), 1), init(shared_address(empty + i), 1);
    __syncthreads();
  }
};

KERNEL ring_is_filled_late(int* out, int stages, int tiles) {
  __shared__ Ring ring;
  ring.set_up();
  if (threadIdx.x == 32) grid_wait();
#pragma unroll 1
  for (int tile = 0, stage = 0, turn = 0; tile < tiles; ++tile) {
    if (threadIdx.x == 32) {
      await(shared_address(ring.empty + stage), turn < stages);
      arrive(shared_address(ring.full + stage));
    } else if (threadIdx.x == 0) {
      await(shared_address(ring.full + stage), turn >= stages);
      out[tile] = 1;
      arrive(shared_address(ring.empty + stage));
    }
    stage = stage + 1 < stages ? stage + 1 : 0;
    turn = turn + 1 < 2 * stages ? turn + 1 : 0;
  }
}

KERNEL first_turn_of_a_ring(int* out, int stages, int turn) {
  __shared__ Ring ring;
  ring.set_up();
  if (threadIdx.x == 96) {
    grid_wait();
    for (int i = 0; i < 2; ++i) arrive(shared_address(ring.full + i));
    arrive(shared_address(ring.empty));
  } else if (threadIdx.x == 0) {
    await(shared_address(ring.full), 0 >= stages);
    out[0] = 1;
  } else if (threadIdx.x == 32) {
    await(shared_address(ring.empty), 0 < stages);
    out[1] = 2;  // <- pdl-early-write
  } else if (threadIdx.x == 64) {
    await(shared_address(ring.full + 1), turn >= stages);
    out[2] = 3;  // <- pdl-early-write
  }
}
