#include "hazards.cuh"

namespace plumb::sim {
namespace {

constexpr int kThreads = 128;

/// 32 columns of tensor memory, and a product of zeros into the first 16.
template <int Group = 1>
class TensorCore {
 public:
  __device__ TensorCore() {
    __shared__ alignas(128) int zeros[32];
    __shared__ std::uint32_t columns;
    __shared__ std::uint64_t done;
    if (threadIdx.x < 32) {
      zeros[threadIdx.x] = 0;
      asm volatile("tcgen05.alloc.cta_group::%1.sync.aligned.shared::cta.b32 [%0], 32;" ::"r"(address_of(&columns)),
                   "n"(Group)
                   : "memory");
    }
    ptx::fence_proxy_async();
    initialise(done, 1);
    columns_ = columns;
    operand_ = address_of(zeros) / 16 % 0x4000 | 1ULL << 46;
    done_ = &done;
  }

  __device__ void multiply(bool adds = false) const {
    constexpr std::uint32_t kBf16With128By16 = 0x0804'0490;
    if (threadIdx.x != 0) return;
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %3, 0; tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %1, %2, p;}"
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%4];" ::"r"(columns_),
        "l"(operand_), "r"(kBf16With128By16), "r"(int{adds}), "r"(address_of(done_))
        : "memory");
  }

  __device__ void wait_for_product(int parity = 0) const { wait(*done_, parity); }

  __device__ int load(std::uint32_t column = 0, bool waits = true) const {
    int word = 0;
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];"
                 : "=r"(word)
                 : "r"(columns_ + (threadIdx.x / 32 << 21) + column)
                 : "memory");
    if (waits) asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
    return word;
  }

  __device__ void free() const {
    __syncthreads();
    if (threadIdx.x >= 32) return;
    asm volatile("tcgen05.dealloc.cta_group::%1.sync.aligned.b32 %0, 32;" ::"r"(columns_), "n"(Group) : "memory");
  }

 private:
  std::uint32_t columns_;
  std::uint64_t operand_;
  std::uint64_t* done_;
};

__global__ void load_sums_in_flight(bool faulty, int* memory) {
  const TensorCore core;
  core.multiply();
  __syncthreads();
  if (!faulty) core.wait_for_product();
  memory[threadIdx.x] = core.load();
  core.wait_for_product();
  core.free();
}

__global__ void multiply_over_a_load(bool faulty, int* memory) {
  const TensorCore core;
  for (int phase = 0; phase < 2; ++phase) {
    core.multiply();
    core.wait_for_product(phase);
    memory[threadIdx.x] = core.load(0, !faulty || phase == 1);
    __syncthreads();
  }
  core.free();
}

__global__ void add_to_fresh_columns(bool faulty, int* memory) {
  const TensorCore core;
  core.multiply(faulty);
  core.wait_for_product();
  memory[threadIdx.x] = core.load();
  core.free();
}

__global__ void load_past_the_allocation(bool faulty, int* /*memory*/) {
  const TensorCore core;
  core.load(faulty ? 32 : 31);
  core.free();
}

__global__ void leave_with_tensor_memory(bool faulty, int* /*memory*/) {
  const TensorCore core;
  if (!faulty) core.free();
}

__global__ void __cluster_dims__(2) free_before_the_peer_allocates(bool faulty, int* /*memory*/) {
  const TensorCore<2> core;
  faulty ? ptx::cluster_sync_relaxed() : sync_cluster();
  core.free();
}

}  // namespace

std::vector<Hazard> blackwell_hazards() {
  return {HAZARD(load_sums_in_flight, race, 2, kThreads),
          HAZARD(multiply_over_a_load, race, 2, kThreads),
          HAZARD(free_before_the_peer_allocates, race, 2, kThreads, 2),
          HAZARD(add_to_fresh_columns, never_written, 2, kThreads),
          HAZARD(load_past_the_allocation, out_of_range, 1, kThreads),
          HAZARD(leave_with_tensor_memory, early_exit, 1, kThreads)};
}

}  // namespace plumb::sim
