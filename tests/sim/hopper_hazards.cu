#include <cuda.h>

#include <cuda/atomic>

#include "hazards.cuh"
#include "plumb/ptx/async_copy.cuh"
#include "plumb/ptx/grid_dependency.cuh"
#include "plumb/ptx/memory.cuh"
#include "plumb/ptx/tensor_map.cuh"
#include "plumb/ptx/wgmma.cuh"

namespace plumb::sim {
namespace {

constexpr int kBytes = 128;  // A word for each lane.

/// By one thread, which also arrives.
__device__ void bulk_load(int* to, const int* from, std::uint64_t& barrier) {
  ptx::mbarrier_arrive_expect_tx(address_of(&barrier), kBytes);
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(address_of(to)),
      "l"(from), "n"(kBytes), "r"(address_of(&barrier))
      : "memory");
}

__global__ void read_another_warps_word(bool faulty, int* memory) {
  __shared__ int words[64];
  words[threadIdx.x] = memory[threadIdx.x];
  if (!faulty) __syncthreads();
  memory[threadIdx.x] = words[threadIdx.x ^ 32];
}

__global__ void read_another_lanes_byte(bool faulty, int* memory) {
  __shared__ volatile char bytes[32];
  ptx::st_shared<1>(address_of(const_cast<char*>(bytes)) + threadIdx.x, {{threadIdx.x}});
  if (!faulty) __syncwarp();
  memory[threadIdx.x] = bytes[threadIdx.x ^ 1];
}

__global__ void overwrite_what_two_warps_read(bool faulty, int* memory) {
  __shared__ int word;
  if (threadIdx.x == 0) word = 1;
  __syncthreads();
  memory[threadIdx.x] = word;
  // The faulty barrier leaves out the last reader, which is not the one that a log of one read would keep.
  if (!faulty || threadIdx.x / 32 != 1) ptx::named_barrier_sync(1, faulty ? 64 : 96);
  if (threadIdx.x == 0) ptx::st_shared<4>(address_of(&word), {{2}});
}

__global__ void sum_by_the_last_block(bool faulty, int* memory) {
  memory[1 + blockIdx.x] = 7;
  cuda::atomic_ref<int, cuda::thread_scope_device> count(memory[0]);
  const int before =
      faulty ? count.fetch_add(1, cuda::memory_order_relaxed) : count.fetch_add(1, cuda::memory_order_acq_rel);
  if (before == 1) memory[3] = memory[2 - blockIdx.x];
}

__global__ void increment(bool /*faulty*/, int* memory) { ++memory[0]; }

void launch_in_two_streams(bool faulty, int* memory) {
  cudaStream_t first = nullptr, second = nullptr;
  cudaEvent_t done = nullptr;
  cudaStreamCreate(&first);
  cudaStreamCreate(&second);
  cudaEventCreate(&done);
  increment<<<1, 1, 0, first>>>(faulty, memory);
  cudaEventRecord(done, first);
  if (!faulty) cudaStreamWaitEvent(second, done);
  increment<<<1, 1, 0, second>>>(faulty, memory);
  cudaEventDestroy(done);
}

__global__ void read_the_later_copy(bool faulty, int* memory) {
  __shared__ int words[2][32];
  for (auto& row : words) {
    ptx::cp_async<4>(address_of(&row[threadIdx.x]), __cvta_generic_to_global(memory + threadIdx.x), 4);
    ptx::cp_async_commit();
  }
  faulty ? ptx::cp_async_wait<1>() : ptx::cp_async_wait<0>();
  memory[32 + threadIdx.x] = words[0][threadIdx.x] + words[1][threadIdx.x];
}

__global__ void read_a_neighbours_copy(bool faulty, int* memory) {
  __shared__ int words[32];
  ptx::cp_async<4>(address_of(&words[threadIdx.x]), __cvta_generic_to_global(memory + threadIdx.x), 4);
  ptx::cp_async_commit();
  ptx::cp_async_wait<0>();
  if (!faulty) __syncwarp();
  memory[32 + threadIdx.x] = words[threadIdx.x ^ 1];
}

__global__ void wait_for_the_wrong_phase(bool faulty, int* memory) {
  __shared__ alignas(16) int words[32];
  __shared__ std::uint64_t full;
  initialise(full, 1);
  if (threadIdx.x == 0) bulk_load(words, memory, full);
  wait(full, faulty ? 1 : 0);
  memory[32 + threadIdx.x] = words[threadIdx.x];
}

__global__ void use_a_barrier_too_soon(bool faulty, int* /*memory*/) {
  __shared__ std::uint64_t barrier;
  if (threadIdx.x == 0) ptx::mbarrier_init(address_of(&barrier), 32);
  if (!faulty) __syncwarp();
  __ballot_sync(~0U, true);  // This keeps the lanes in step, but orders no memory.
  ptx::mbarrier_arrive(address_of(&barrier));
}

/// Stores a word for each lane by the copy engine.
template <bool Fences, bool Waits>
__device__ void store_in_bulk(int* memory) {
  __shared__ alignas(16) int words[32];
  words[threadIdx.x] = 5;
  if (Fences) ptx::fence_proxy_async();
  __syncwarp();
  if (threadIdx.x != 0) return;
  ptx::bulk_store(__cvta_generic_to_global(memory), address_of(words), kBytes);
  ptx::bulk_commit();
  if (Waits) ptx::bulk_wait_read<0>();
}

__global__ void store_unfenced_words(bool faulty, int* memory) {
  faulty ? store_in_bulk<false, true>(memory) : store_in_bulk<true, true>(memory);
}

__global__ void leave_during_a_store(bool faulty, int* memory) {
  faulty ? store_in_bulk<true, false>(memory) : store_in_bulk<true, true>(memory);
}

__global__ void load_over_unfenced_reads(bool faulty, int* memory) {
  __shared__ alignas(16) int words[32];
  __shared__ std::uint64_t full;
  initialise(full, 1);
  for (int phase = 0; phase < 2; ++phase) {
    if (threadIdx.x == 0) bulk_load(words, memory, full);
    wait(full, phase);
    memory[32 + threadIdx.x] += words[threadIdx.x];
    if (!faulty) ptx::fence_proxy_async();
    __syncwarp();
  }
}

constexpr int kMapWord = 256;

__device__ void load_by_map(int* memory, int* words, std::uint64_t& full) {
  ptx::mbarrier_arrive_expect_tx(address_of(&full), kBytes);
  ptx::tma_load(address_of(words), memory + kMapWord, {0, 0}, address_of(&full), 0);
}

/// The map is acquired, then changed, and then used.
__global__ void use_a_stale_map(bool faulty, int* memory) {
  __shared__ alignas(128) int words[32], scratch[32];
  __shared__ std::uint64_t full;
  initialise(full, 1);
  const std::uint64_t map = __cvta_generic_to_global(memory + kMapWord);
  ptx::tensormap_acquire<CUtensorMap>(map);
  scratch[threadIdx.x] = memory[kMapWord + threadIdx.x];
  __syncwarp();
  if (threadIdx.x == 0) ptx::tensormap_replace_address(address_of(scratch), __cvta_generic_to_global(memory + 32));
  __syncwarp();
  ptx::tensormap_copy_release(map, address_of(scratch));
  __syncwarp();
  if (!faulty) ptx::tensormap_acquire<CUtensorMap>(map);
  if (threadIdx.x == 0) load_by_map(memory, words, full);
  wait(full, 0);
}

__global__ void rewrite_a_map_in_use(bool faulty, int* memory) {
  __shared__ alignas(128) int words[32];
  __shared__ std::uint64_t full;
  initialise(full, 1);
  ptx::tensormap_acquire<CUtensorMap>(__cvta_generic_to_global(memory + kMapWord));
  load_by_map(memory, words, full);
  if (!faulty) wait(full, 0);
  memory[kMapWord] += 16;
  wait(full, 0);
}

template <void (*Kernel)(bool, int*), int Threads>
void launch_with_map(bool faulty, int* memory) {
  const cuuint64_t extents[] = {32, 1}, strides[] = {kBytes};
  const cuuint32_t box[] = {32, 1}, steps[] = {1, 1};
  alignas(64) CUtensorMap map;
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, memory, extents, strides, box, steps,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  cudaMemcpy(memory + kMapWord, &map, sizeof map, cudaMemcpyHostToDevice);
  launch<Kernel, Threads>(faulty, memory);
}

/// One warp waits for the grid, and the other must learn of that.
__global__ void read_before_the_wait(bool faulty, int* memory) {
  if (threadIdx.x < 32) ptx::griddepcontrol_wait();
  if (!faulty) __syncthreads();
  ++memory[threadIdx.x];
}

void launch_early(bool faulty, int* memory) {
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{1, 64, 0, nullptr, &early, 1};
  cudaLaunchKernelEx(&config, read_before_the_wait, faulty, memory);
}

__global__ void load_an_odd_vector(bool faulty, int* memory) {
  memory[0] = ptx::ld_global<16>(__cvta_generic_to_global(memory + (faulty ? 6 : 8))).at[0];
}

__global__ void write_past_the_allocation(bool faulty, int* memory) { memory[2 * kWrittenWords - int{!faulty}] = 0; }

__global__ void write_past_shared_memory(bool faulty, int* /*memory*/) {
  __shared__ int words[32];
  ptx::st_shared<4>(address_of(words) + 4 * (threadIdx.x + int{faulty}), {{1}});
}

/// Both read the unwritten half, but only the faulty one keeps it.
__global__ void keep_unwritten_shared_words(bool faulty, int* memory) {
  __shared__ int words[32];
  if (threadIdx.x < 16) words[threadIdx.x] = 1;
  const std::uint32_t word = ptx::ld_shared<4>(address_of(&words[threadIdx.x])).at[0];
  if (faulty || threadIdx.x < 16) memory[threadIdx.x] = static_cast<int>(word);
}

__global__ void keep_unwritten_global_words(bool faulty, int* memory) {
  const std::uint32_t word = ptx::ld_global<4>(__cvta_generic_to_global(memory + kWrittenWords)).at[0];
  if (faulty && word == 0) memory[0] = 1;
}

__global__ void __cluster_dims__(2) leave_before_the_peer_arrives(bool faulty, int* /*memory*/) {
  __shared__ std::uint64_t barrier;
  initialise(barrier, 1);
  sync_cluster();
  ptx::mbarrier_arrive_remote(address_of(&barrier), ptx::cluster_rank() ^ 1);
  if (!faulty) wait(barrier, 0);
}

__global__ void wait_for_one_too_many(bool faulty, int* /*memory*/) {
  __shared__ std::uint64_t barrier;
  initialise(barrier, faulty ? 65 : 64);
  ptx::mbarrier_arrive(address_of(&barrier));
  if (threadIdx.x < 32) wait(barrier, 0);
  __syncthreads();
}

struct Bf16Text {
  static constexpr char kOpcode[] = "k16.f32.bf16.bf16";
  static constexpr char kModifiers[] = ", 1, 1, 0, 0";
};

/// A descriptor of zeros, in which every row is the same.
__device__ std::uint64_t operand_of_zeros() {
  __shared__ alignas(128) int zeros[32];
  if (threadIdx.x < 32) zeros[threadIdx.x] = 0;
  ptx::fence_proxy_async();
  __syncthreads();
  return address_of(zeros) / 16 % 0x4000;
}

template <bool Fences = true, bool Waits = true>
__device__ void multiply(std::uint64_t operand, int* memory) {
  float sums[4] = {};
  if (Fences) ptx::wgmma_fence();
  ptx::wgmma<Bf16Text>(sums, operand, operand, true);
  ptx::wgmma_commit();
  if (Waits) ptx::wgmma_wait<0>();
  ptx::pin(sums[0]);
  memory[threadIdx.x] = static_cast<int>(sums[0]);
}

__global__ void read_sums_in_flight(bool faulty, int* memory) {
  const std::uint64_t operand = operand_of_zeros();
  faulty ? multiply<true, false>(operand, memory) : multiply(operand, memory);
}

__global__ void multiply_without_a_fence(bool faulty, int* memory) {
  const std::uint64_t operand = operand_of_zeros();
  faulty ? multiply<false>(operand, memory) : multiply(operand, memory);
}

__global__ void split_a_warpgroup(bool faulty, int* memory) {
  const std::uint64_t operand = operand_of_zeros();
  ptx::wgmma_fence();
  faulty&& threadIdx.x >= 96 ? multiply<false>(operand, memory) : multiply(operand, memory);
}

__global__ void set_an_unknown_descriptor_bit(bool faulty, int* memory) {
  multiply(operand_of_zeros() | std::uint64_t{faulty} << 55, memory);
}

__global__ void use_an_unknown_instruction(bool faulty, int* memory) {
  if (faulty) memory[0] = __dp4a(memory[1], memory[2], 0);
}

__global__ void use_an_unknown_modifier(bool faulty, int* memory) {
  if (faulty) asm("add.sat.s32 %0, %0, 1;" : "+r"(memory[0]));
}

}  // namespace

std::vector<Hazard> hopper_hazards() {
  return {HAZARD(read_another_warps_word, race, 2, 64),
          HAZARD(read_another_lanes_byte, race, 2, 32),
          HAZARD(overwrite_what_two_warps_read, race, 2, 96),
          HAZARD(sum_by_the_last_block, race, 2, 1, 2),
          HAZARD(read_the_later_copy, race, 2, 32),
          HAZARD(read_a_neighbours_copy, race, 2, 32),
          HAZARD(wait_for_the_wrong_phase, race, 2, 32),
          HAZARD(use_a_barrier_too_soon, race, 2, 32),
          HAZARD(read_sums_in_flight, race, 1, 128),
          HAZARD(multiply_without_a_fence, race, 1, 128),
          HAZARD(store_unfenced_words, missing_proxy_fence, 2, 32),
          HAZARD(load_over_unfenced_reads, missing_proxy_fence, 2, 32),
          HAZARD(load_an_odd_vector, misaligned, 1, 1),
          HAZARD(write_past_the_allocation, out_of_range, 1, 1),
          HAZARD(write_past_shared_memory, out_of_range, 1, 32),
          HAZARD(keep_unwritten_shared_words, never_written, 2, 32),
          HAZARD(keep_unwritten_global_words, never_written, 2, 1),
          HAZARD(leave_during_a_store, early_exit, 2, 32),
          HAZARD(leave_before_the_peer_arrives, early_exit, 2, 1, 2),
          HAZARD(wait_for_one_too_many, deadlock, 2, 64),
          HAZARD(split_a_warpgroup, illegal, 2, 128),
          HAZARD(set_an_unknown_descriptor_bit, not_simulated, 1, 128),
          HAZARD(use_an_unknown_instruction, not_simulated, 1, 1),
          HAZARD(use_an_unknown_modifier, not_simulated, 1, 1),
          {"increment_in_two_streams", Fault::race, 2, launch_in_two_streams},
          {"rewrite_a_map_in_use", Fault::race, 2, launch_with_map<rewrite_a_map_in_use, 1>},
          {"use_a_stale_map", Fault::missing_map_fence, 1, launch_with_map<use_a_stale_map, 32>},
          {"read_before_the_wait", Fault::before_grid_wait, 1, launch_early}};
}

}  // namespace plumb::sim
