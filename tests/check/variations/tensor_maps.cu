#include "helpers.cuh"

struct Loose {
  unsigned long long word[16];
};

struct alignas(64) Map : Loose {};

#define STORE(map, tile)                                                                               \
  asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%2];" ::"l"(map), \
               "r"(0), "r"(shared_address(tile))                                                       \
               : "memory")

struct Maps {
  Map first;
  int count;
  Loose second;
};

KERNEL second_map_in_a_struct(int, const __grid_constant__ Maps maps) {
  __shared__ alignas(128) char tile[128];
  STORE(&maps.first, tile);
  STORE(&maps.second, tile);  // <- tensor-map-alignment
}

__constant__ Maps constant_maps;

KERNEL maps_in_constants() {
  __shared__ alignas(128) char tile[128];
  STORE(&constant_maps.first, tile);
  STORE(&constant_maps.second, tile);  // <- tensor-map-alignment
}

__device__ Maps global_maps;

KERNEL maps_in_a_variable() {
  __shared__ alignas(128) char tile[128];
  STORE(&global_maps.first, tile);
  STORE(&global_maps.second, tile);  // <- tensor-map-alignment
}

struct Launch {
  int groups;
  char* workspace;
};

// assume: arg0[8]%16=0
KERNEL workspace_promised_sixteen(Launch launch) {
  __shared__ alignas(128) char tile[128];
  STORE(launch.workspace + 128 * blockIdx.x, tile);  // <- tensor-map-alignment
}

// assume: arg0[8]%64=0
KERNEL workspace_promised_enough(Launch launch) {
  __shared__ alignas(128) char tile[128];
  STORE(launch.workspace + 128 * blockIdx.x, tile);
}

// assume: arg0%64=0
KERNEL maps_with_a_trailer(char* workspace) {
  __shared__ alignas(128) char tile[128];
  STORE(workspace + 144 * blockIdx.x, tile);  // <- tensor-map-alignment
}

KERNEL stages_of_sixty_four(const __grid_constant__ Map map, int steps) {
  extern __shared__ __align__(16) char stages[];
#pragma unroll 1
  for (int step = 0; step < steps; ++step) STORE(&map, stages + step % 4 * 64);  // <- misaligned-access
}

#ifndef __CUDACC_DEBUG__  // With -G, dynamic memory starts at the same offset in all of a module's kernels.
KERNEL dynamic_memory_alone(const __grid_constant__ Map map) {
  extern __shared__ __align__(16) char stages[];
  STORE(&map, stages + 256);
}
#endif

KERNEL dynamic_memory_after_a_barrier(const __grid_constant__ Map map) {
  __shared__ unsigned long long barrier;
  extern __shared__ __align__(16) char stages[];
  init(shared_address(&barrier), 1);
  STORE(&map, stages);  // <- misaligned-access
}

KERNEL dynamic_memory_rounded_up(const __grid_constant__ Map map) {
  __shared__ unsigned long long barrier;
  extern __shared__ __align__(16) char stages[];
  init(shared_address(&barrier), 1);
  STORE(&map, stages + (-shared_address(stages) & 1023));
}

KERNEL early_tensor_store(const __grid_constant__ Map map) {
  __shared__ alignas(128) char tile[128];
  STORE(&map, tile);  // <- pdl-early-write
  grid_wait();
}
