// Tensor maps, bulk copies and mbarriers as they are laid out in the field. Each fault is followed by its repair.
#include <cuda.h>

#include "helpers.cuh"

extern __shared__ __align__(1024) char arena[];

#define LOAD_TILE(tile, map, barrier) asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, 0}], [%2];" ::"r"(shared_address(tile)), "l"(map), "r"(shared_address(barrier)) : "memory")
#define COPY(to, from, bytes, barrier) asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(barrier)) : "memory")

// assume: arg0%256=0
KERNEL maps_after_a_header(char* workspace) {
  LOAD_TILE(arena, workspace + 16 + 128 * blockIdx.x, arena + 4096);  // <- tensor-map-alignment
}

// assume: arg0%256=0
KERNEL maps_after_a_header_fixed(char* workspace) { LOAD_TILE(arena, workspace + 128 + 128 * blockIdx.x, arena + 4096); }

// assume: arg0%256=0 arg1=3
KERNEL maps_after_pointers(void** workspace, int groups) {
  LOAD_TILE(arena, as<CUtensorMap>(workspace + groups) + blockIdx.x, arena + 4096);  // <- tensor-map-alignment
}

// assume: arg0%16=0 arg1=3
KERNEL maps_after_pointers_fixed(void** workspace, int groups) {
  LOAD_TILE(arena, ((size_t(workspace + groups) + 127) & ~size_t{127}) + 128 * blockIdx.x, arena + 4096);
}

struct Record {
  unsigned long long map[16];
  int rows, columns;
};

// assume: arg0%256=0
KERNEL array_of_records(const Record* records) {
  LOAD_TILE(arena, records[blockIdx.z].map, arena + 4096);  // <- tensor-map-alignment
}

__constant__ __align__(128) char constant_bytes[512];

KERNEL constant_map() {
  LOAD_TILE(arena, constant_bytes + 32, arena + 4096);  // <- tensor-map-alignment
}

KERNEL constant_map_fixed() { LOAD_TILE(arena, constant_bytes + 128, arena + 4096); }

KERNEL barriers_before_the_tiles(const __grid_constant__ CUtensorMap map) {
  LOAD_TILE(arena + 64, &map, arena);  // <- misaligned-access
}

KERNEL scales_between_the_stages(const __grid_constant__ CUtensorMap map, int steps) {
  for (int step = 0, stage = 0; step < steps; ++step, stage = stage == 3 ? 0 : stage + 1) {
    LOAD_TILE(arena + 1024 + stage * (4096 + 32), &map, arena + 8 * stage);  // <- misaligned-access
  }
}

KERNEL scales_between_the_stages_fixed(const __grid_constant__ CUtensorMap map, int steps) {
  for (int step = 0, stage = 0; step < steps; ++step, stage = stage == 3 ? 0 : stage + 1)
    LOAD_TILE(arena + 1024 + stage * (4096 + 128), &map, arena + 8 * stage);
}

struct Pair {
  CUtensorMap a, b;
};

KERNEL chosen_map(const __grid_constant__ Pair maps, int which) { LOAD_TILE(arena, which ? &maps.a : &maps.b, arena + 4096); }

// assume: arg0%256=0 arg1=100
KERNEL bulk_rows(const short* in, int columns) {
  COPY(arena, in + blockIdx.x * columns, 128, arena + 4096);  // <- misaligned-access
}

// assume: arg0%256=0 arg1=104
KERNEL bulk_rows_fixed(const short* in, int columns) { COPY(arena, in + blockIdx.x * columns, 2 * columns, arena + 4096); }

// assume: arg0%256=0 arg1=33
KERNEL barrier_after_counts(const short* in, int experts) {
  COPY(arena, in, 128, arena + 4096 + 4 * experts);  // <- misaligned-access
}

// assume: arg0%256=0 arg1=33
KERNEL barrier_after_counts_fixed(const short* in, int experts) { COPY(arena, in, 128, arena + 4096 + (4 * experts + 7) / 8 * 8); }
