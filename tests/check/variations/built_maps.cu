// Tensor maps that a kernel builds, and where TMA boxes start. Each fault is followed by its repair.
#include "helpers.cuh"

extern __shared__ __align__(1024) char arena[];

#define SET_ADDRESS(map, address) asm volatile("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;" ::"r"(shared_address(map)), "l"(address) : "memory")
#define SET_PITCH(map, bytes) asm volatile("tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], 0, %1;" ::"r"(shared_address(map)), "l"(bytes) : "memory")
#define SET_GLOBAL_PITCH(map, bytes) asm volatile("tensormap.replace.tile.global_stride.global.b1024.b64 [%0], 1, %1;" ::"l"(map), "l"(bytes) : "memory")
#define PUBLISH(to, map) asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;" ::"l"(to), "r"(shared_address(map)) : "memory")
#define LOAD_BOX(map, x, y) asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(shared_address(arena)), "l"(map), "r"(shared_address(arena + 4096)), "r"(x), "r"(y) : "memory")
#define STORE_BOX(map, x, y) asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0];" ::"r"(shared_address(arena)), "l"(map), "r"(x), "r"(y) : "memory")

// assume: arg0%16=0
KERNEL published_to_a_workspace(char* workspace) {
  PUBLISH(workspace + 128 * blockIdx.x, arena);  // <- tensor-map-alignment
}

// assume: arg0%64=0
KERNEL published_to_a_workspace_fixed(char* workspace) { PUBLISH(workspace + 128 * blockIdx.x, arena); }

KERNEL published_from_an_odd_place(char* workspace) {
  PUBLISH(workspace, arena + 32);  // <- tensor-map-alignment
}

// assume: arg1%256=0 arg2=1001
KERNEL rows_of_a_group(char* workspace, const short* in, long long columns) {
  SET_ADDRESS(arena, in + blockIdx.x * columns);  // <- tensor-map-alignment
  SET_PITCH(arena, 2 * columns);  // <- tensor-map-alignment
  PUBLISH(workspace, arena);
}

// assume: arg1%256=0 arg2=1000
KERNEL rows_of_a_group_fixed(char* workspace, const short* in, long long columns) {
  SET_ADDRESS(arena, in + blockIdx.x * columns);
  SET_PITCH(arena, 2 * columns);
  PUBLISH(workspace, arena);
}

// assume: arg0%256=0
KERNEL changed_in_place(char* workspace, long long bytes) {
  SET_GLOBAL_PITCH(workspace + 16, bytes);  // <- tensor-map-alignment
}

// assume: arg0%256=0
KERNEL changed_in_place_fixed(char* workspace, long long bytes) { SET_GLOBAL_PITCH(workspace + 128, bytes); }

KERNEL box_with_a_halo(const char* map) {
  LOAD_BOX(map, 64 * blockIdx.x - 1, blockIdx.y);  // <- misaligned-access
}

KERNEL box_with_a_halo_fixed(const char* map) { LOAD_BOX(map, 64 * blockIdx.x - 16, blockIdx.y - 1); }

// assume: arg1=3
KERNEL box_at_an_offset(const char* map, int first) {
  STORE_BOX(map, first + 64 * blockIdx.x, 0);  // <- misaligned-access
}

// assume: arg1=3
KERNEL box_at_an_offset_fixed(const char* map, int first) { STORE_BOX(map, 64 * blockIdx.x, first); }
