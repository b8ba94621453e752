// The rig on device 0.
#include <algorithm>
#include <atomic>
#include <chrono>

#include "gpu/clock.cuh"
#include "gpu/cuda.hpp"
#include "rig/backend.hpp"

namespace plumb::rig::backend {
namespace {

constexpr int kThreads = 256;
constexpr int kNotLate = -1;

std::atomic<bool> is_lost = false;

template <typename Work>
__global__ void __launch_bounds__(kThreads) run_job(const __grid_constant__ Work work, int sleep_microseconds) {
  if (sleep_microseconds != kNotLate) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
    const std::uint64_t wake = microseconds_now() + sleep_microseconds;
    while (microseconds_now() < wake) __nanosleep(1000);
  }
  const std::int64_t count = work.count();
  const std::int64_t threads = std::int64_t{gridDim.x} * kThreads;
  for (std::int64_t i = std::int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += threads) work(i);
}

void launch(const Job& job, std::int64_t most_blocks, int sleep_microseconds, Stream stream) {
  std::visit(
      [&]<typename Work>(const Work& work) {
        const auto blocks = static_cast<unsigned>(std::min((work.count() + kThreads - 1) / kThreads, most_blocks));
        if (blocks == 0) return;
        const cudaLaunchConfig_t config{blocks, kThreads, 0, static_cast<cudaStream_t>(stream)};
        check(cudaLaunchKernelEx(&config, run_job<Work>, work, sleep_microseconds));
      },
      job);
}

}  // namespace

bool available() {
  static const bool found = cudaSetDevice(0) == cudaSuccess;
  return found;
}

bool lost() { return is_lost; }
int device() { return 0; }
double affordable_work() { return 2e9; }

Stream main_stream() {
  static const auto* const stream = new SideStream;  // Outlives the runtime's own shutdown.
  return stream->get();
}

std::uintptr_t map_pages(std::size_t bytes) {
  check(cudaSetDevice(device()));
  const CUmemLocation here{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device()};
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = here};
  const CUmemAccessDesc access{.location = here, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr reserved = 0;
  CUmemGenericAllocationHandle memory{};
  CALL_DRIVER(cuMemAddressReserve, &reserved, bytes + 2 * kPageBytes, kPageBytes, 0, 0);
  CALL_DRIVER(cuMemCreate, &memory, bytes, &properties, 0);
  CALL_DRIVER(cuMemMap, reserved + kPageBytes, bytes, 0, memory, 0);
  CALL_DRIVER(cuMemRelease, memory);  // The mapping keeps it alive.
  CALL_DRIVER(cuMemSetAccess, reserved + kPageBytes, bytes, &access, 1);
  return reserved + kPageBytes;
}

void unmap_pages(std::uintptr_t begin, std::size_t bytes) noexcept {
  if (is_lost || cudaDeviceSynchronize() != cudaSuccess) return;
  CALL_DRIVER(cuMemUnmap, begin, bytes);
  CALL_DRIVER(cuMemAddressFree, begin - kPageBytes, bytes + 2 * kPageBytes);
}

void set_bytes(std::uintptr_t begin, int value, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  check(cudaMemsetAsync(reinterpret_cast<void*>(begin), value, bytes, static_cast<cudaStream_t>(stream)));
}

void run(const Job& job, Stream stream) { launch(job, 1 << 16, kNotLate, stream); }

void run_late(const Job& job, int sleep_microseconds, Stream stream) { launch(job, 8, sleep_microseconds, stream); }

void wait(Stream stream) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  cudaError_t status = cudaErrorNotReady;
  while (status == cudaErrorNotReady && std::chrono::steady_clock::now() < deadline) {
    status = cudaStreamQuery(static_cast<cudaStream_t>(stream));
  }
  if (status == cudaSuccess) return;
  is_lost = true;
  if (status == cudaErrorNotReady) throw std::runtime_error("the GPU hangs: it has not finished after 10 s");
  check(status);
}

void upload(std::uintptr_t to, const void* from, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  // Pageable memory is staged before the call returns.
  check(cudaMemcpyAsync(reinterpret_cast<void*>(to), from, bytes, cudaMemcpyHostToDevice,
                        static_cast<cudaStream_t>(stream)));
}

void download(void* to, std::uintptr_t from, std::size_t bytes, Stream stream) {
  wait(stream);
  check(cudaMemcpyAsync(to, reinterpret_cast<const void*>(from), bytes, cudaMemcpyDeviceToHost,
                        static_cast<cudaStream_t>(stream)));
  wait(stream);
}

}  // namespace plumb::rig::backend
