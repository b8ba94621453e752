#include "helpers.cuh"

KERNEL same_condition_twice(const int* in, int* out, int n) {
  if (n > 8) grid_wait();
  __nanosleep(n);
  if (n > 16) out[threadIdx.x] = in[0];
}

KERNEL wider_condition(int* out, int n) {
  if (n > 16) grid_wait();
  __nanosleep(n);
  if (n > 8) out[threadIdx.x] = 1;  // <- pdl-early-write
}

KERNEL only_block_zero_waits(int* out) {
  if (blockIdx.x == 0) grid_wait();
  __syncthreads();
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

KERNEL waits_only_with_a_flag(int* out, int flag) {
  if (threadIdx.x == 0 && flag) grid_wait();
  __syncthreads();
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

struct Launch {
  int* out;
  bool uses_pdl;
};

KERNEL switch_in_the_parameters(Launch launch) {
  if (launch.uses_pdl) grid_wait();
  launch.out[threadIdx.x] = 1;
}

// assume: arg1=1
KERNEL switch_that_is_stated(int* out, bool uses_pdl) {
  if (uses_pdl) grid_wait();
  out[threadIdx.x] = 1;
}

KERNEL elected_thread_waits(int* out) {
  __syncthreads();
  if (__shfl_sync(~0U, threadIdx.x / 32, 0) == 2 && elect()) grid_wait();
  __syncthreads();
  out[threadIdx.x] = 1;
}

KERNEL corner_thread_waits(int* out) {
  if (threadIdx.x == 0 && threadIdx.y == 0) grid_wait();
  __syncthreads();
  out[threadIdx.y] = 1;
}

KERNEL last_thread_waits(int* out) {
  if (threadIdx.x == blockDim.x - 1) grid_wait();
  __syncthreads();
  out[threadIdx.x] = 1;
}

KERNEL second_row_waits(int* out) {
  if (threadIdx.y == 1) grid_wait();
  if (threadIdx.y == 20) out[0] = 1;  // <- pdl-early-write
  __syncthreads();
  out[threadIdx.x] = 2;
}

KERNEL one_thread_on_the_first_trip(int* out, int n) {
  for (int i = 0; i < n; ++i) {
    if (i == 0 && threadIdx.x == 0) grid_wait();
    __syncthreads();
    out[i] = 1;
  }
}

KERNEL barrier_before_the_wait(int* out) {
  __syncthreads();
  if (threadIdx.x == 0) grid_wait();
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

KERNEL a_lane_of_each_warp_waits(int* out) {
  if (threadIdx.x % 32 == 0) grid_wait();
  __syncwarp();
  out[threadIdx.x] = 1;
}

KERNEL warp_barrier_for_a_block(int* out) {
  if (threadIdx.x == 0) grid_wait();
  __syncwarp();
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

KERNEL loop_may_not_run(int* out, int n) {
#pragma unroll 1
  for (int i = 0; i < n; ++i) grid_wait();
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

KERNEL waits_on_the_second_trip(int* out, int n) {
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    if (i == 1) grid_wait();
    out[i] = 1;  // <- pdl-early-write
  }
}

KERNEL unrolled_first_trip(int* out, int n) {
  for (int i = 0; i < n; ++i) {
    if (i == 0) grid_wait();
    out[i] += 1;
  }
}

KERNEL remembers_in_a_flag(int* out, int n) {
  bool waited = false;
  for (int i = blockIdx.x; i < n; i += gridDim.x) {
    if (!waited) grid_wait();
    waited = true;
    out[i] += 1;
  }
}

KERNEL early_counter(int* counter, int* out) {
  const int tile = atomicAdd(counter, 1);  // <- pdl-early-write
  grid_wait();
  out[tile] = 1;
}

__device__ int epoch;

KERNEL early_variable(int* out) {
  const int seen = epoch;  // <- pdl-early-read
  grid_wait();
  out[0] = seen;
}

KERNEL early_texture(cudaTextureObject_t texture, float* out) {
  const float seen = tex1Dfetch<float>(texture, threadIdx.x);  // <- pdl-early-read
  out[0] = seen;  // <- pdl-early-write
  grid_wait();
}

__constant__ float scales[8];

KERNEL nothing_global_is_early(float* out, float x, int i) {
  float local[8];
  for (int j = 0; j < 8; ++j) local[(i + j) % 8] = sinf(x * j) * scales[j];
  asm volatile("prefetch.global.L2 [%0];" ::"l"(out));
  asm volatile("griddepcontrol.launch_dependents;");
  grid_wait();
  out[threadIdx.x] = local[threadIdx.x % 8];
}

__device__ __noinline__ void clear(int* data, int n) {
  for (int i = threadIdx.x; i < n; i += 128) data[i] = 0;
}

KERNEL one_function_for_both_spaces(int* out, int n) {
  __shared__ int tile[256];
  clear(tile, n);
  __syncthreads();
  grid_wait();
  clear(out, tile[3]);
}

KERNEL one_case_of_a_switch(int* out, int mode) {
  switch (mode) {
    case 0: grid_wait(); out[0] = 3; break;
    case 1: grid_wait(); out[7] = 5; break;
    case 2: out[9] = 7; break;  // <- pdl-early-write
    case 3: grid_wait(); atomicAdd(out, 2); break;
    case 4: grid_wait(); out[2] *= 9; break;
    case 5: grid_wait(); out[3] /= 11; break;
    default: break;
  }
}

KERNEL named_barrier(int* out) {
  if (threadIdx.x < 32) {
    grid_wait();
    asm volatile("bar.arrive 1, 160;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 160;" ::: "memory");
    out[threadIdx.x] = 1;
  }
}

KERNEL arrives_before_it_waits(int* out) {
  if (threadIdx.x < 32) {
    asm volatile("bar.arrive 1, 160;" ::: "memory");
    grid_wait();
  } else {
    asm volatile("bar.sync 1, 160;" ::: "memory");
    out[threadIdx.x] = 1;  // <- pdl-early-write
  }
}

KERNEL barrier_among_consumers(int* out) {
  if (threadIdx.x < 32) {
    grid_wait();
    asm volatile("bar.arrive 2, 160;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 128;" ::: "memory");
    out[threadIdx.x] = 1;  // <- pdl-early-write
    asm volatile("bar.sync 2, 160;" ::: "memory");
  }
}

KERNEL second_meeting(int* out) {
  if (threadIdx.x < 32) {
    asm volatile("bar.sync 1, 160;" ::: "memory");
    grid_wait();
    asm volatile("bar.sync 1, 160;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 160;" ::: "memory");
    out[0] = 1;  // <- pdl-early-write
    asm volatile("bar.sync 1, 160;" ::: "memory");
    out[1] = 1;
  }
}

KERNEL cluster_barrier(int* out) {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  if (threadIdx.x == 0) grid_wait();
  out[0] = 1;  // <- pdl-early-write
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  out[1] = 1;
}

KERNEL two_mbarriers(int* out) {
  __shared__ unsigned long long barriers[2];
  const unsigned ready = shared_address(barriers), full = ready + 8;
  if (threadIdx.x == 0) init(ready, 1), init(full, 1);
  __syncthreads();
  if (threadIdx.x == 128) {
    arrive(ready);
    grid_wait();
    arrive(full);
  } else {
    await(ready, 0);
    out[0] = 1;  // <- pdl-early-write
    await(full, 0);
    out[1] = 1;
  }
}

KERNEL two_phases(int* out) {
  __shared__ unsigned long long storage;
  const unsigned barrier = shared_address(&storage);
  if (threadIdx.x == 0) init(barrier, 1);
  __syncthreads();
  if (threadIdx.x == 128) {
    arrive(barrier);
    grid_wait();
    arrive(barrier);
  } else {
    await(barrier, 0);
    out[0] = 1;  // <- pdl-early-write
    await(barrier, 1);
    out[1] = 1;
  }
}

KERNEL all_arrive_and_one_has_waited(int* out) {
  __shared__ unsigned long long storage;
  const unsigned barrier = shared_address(&storage);
  if (threadIdx.x == 0) init(barrier, 128);
  __syncthreads();
  if (threadIdx.x == 5) grid_wait();
  arrive(barrier);
  await(barrier, 0);
  out[threadIdx.x] = 1;
}

KERNEL bytes_come_after_the_wait(const char* in, int* out) {
  __shared__ alignas(16) int tile[128];
  __shared__ unsigned long long storage;
  const unsigned full = shared_address(&storage);
  if (threadIdx.x == 0) init(full, 1), expect(full, 512);
  __syncthreads();
  if (threadIdx.x == 0) grid_wait(), fetch(tile, in, 512, full);
  await(full, 0);
  out[threadIdx.x] = tile[threadIdx.x];
}

KERNEL test_is_ignored(int* out) {
  __shared__ unsigned long long storage;
  const unsigned full = shared_address(&storage);
  if (threadIdx.x == 0) init(full, 1);
  __syncthreads();
  if (threadIdx.x == 0) grid_wait(), arrive(full);
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%0], 0; }" ::"r"(full) : "memory");
  out[threadIdx.x] = 1;  // <- pdl-early-write
}

constexpr int kStages = 3;

struct Ring {
  alignas(16) int tiles[kStages][128];
  unsigned long long full[kStages], empty[kStages];

  INLINE void set_up() {
    for (int stage = 0; threadIdx.x == 0 && stage < kStages; ++stage) {
      init(shared_address(full + stage), 1);
      init(shared_address(empty + stage), 128);
    }
    __syncthreads();
  }
};

KERNEL ring(const char* in, int* out, int steps) {
  __shared__ Ring ring;
  ring.set_up();
  if (threadIdx.x == 128) grid_wait();
  for (int step = 0, stage = 0, phase = 0; step < steps; ++step) {
    if (threadIdx.x == 128) {
      await(shared_address(ring.empty + stage), phase ^ 1);
      expect(shared_address(ring.full + stage), 512);
      fetch(ring.tiles[stage], in + 512 * step, 512, shared_address(ring.full + stage));
    } else if (threadIdx.x < 128) {
      await(shared_address(ring.full + stage), phase);
      out[step] += ring.tiles[stage][threadIdx.x];
      arrive(shared_address(ring.empty + stage));
    }
    if (++stage == kStages) stage = 0, phase ^= 1;
  }
}

// The first wait for a free slot passes at once, so the consumers' wait does nothing for the producer.
KERNEL ring_whose_consumers_wait(const int* in, int* out, int steps) {
  __shared__ Ring ring;
  ring.set_up();
  if (threadIdx.x < 128) grid_wait();
  for (int step = 0; step < steps; ++step) {
    const int stage = step % kStages, phase = step / kStages % 2;
    if (threadIdx.x == 128) {
      await(shared_address(ring.empty + stage), phase ^ 1);
      ring.tiles[stage][0] = in[step];  // <- pdl-early-read
      arrive(shared_address(ring.full + stage));
    } else if (threadIdx.x < 128) {
      await(shared_address(ring.full + stage), phase);
      out[step] += ring.tiles[stage][0];
      arrive(shared_address(ring.empty + stage));
    }
  }
}

KERNEL ring_with_no_steps(const char* in, int* out, int steps) {
  __shared__ Ring ring;
  ring.set_up();
  if (threadIdx.x == 128) {
    grid_wait();
    for (int step = 0; step < steps; ++step) {
      await(shared_address(ring.empty + step % kStages), step / kStages % 2 ^ 1);
      expect(shared_address(ring.full + step % kStages), 512);
      fetch(ring.tiles[step % kStages], in + 512 * step, 512, shared_address(ring.full + step % kStages));
    }
  } else if (threadIdx.x < 128) {
    int sum = 0;
    for (int step = 0; step < steps; ++step) {
      await(shared_address(ring.full + step % kStages), step / kStages % 2);
      sum += ring.tiles[step % kStages][threadIdx.x];
      out[128 + step] = sum;
      arrive(shared_address(ring.empty + step % kStages));
    }
    out[threadIdx.x] = sum;  // <- pdl-early-write
  }
}
